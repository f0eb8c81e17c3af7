#include "cluster/transport/channel.hpp"

#include <future>

#include "os/waiting.hpp"

namespace gpubridge::net {

std::shared_ptr<channel> channel::open(std::shared_ptr<link> wire, std::uint64_t incarnation,
                                       std::weak_ptr<link_handler> listener) {
  auto opened = std::make_shared<channel>(std::move(wire), std::move(listener));
  opened->wire_->start(opened);
  if (incarnation != 0) {
    opened->wire_->send(messages::hello{incarnation}, urgency::batched);
  }
  return opened;
}

messages::request_id channel::request(messages::request_body body, reply_handler handler) {
  const auto id = expect(std::move(handler));
  wire_->send(messages::request{id, std::move(body)}, urgency::immediate);
  return id;
}

messages::request_id channel::try_request(messages::request_body body, reply_handler handler,
                                          urgency when) {
  std::unique_lock lock(mutex_);
  if (closed_by_) {
    return 0;
  }
  const auto id = ++last_id_;
  pending_.emplace(id, std::move(handler));
  lock.unlock();
  wire_->send(messages::request{id, std::move(body)}, when);
  return id;
}

messages::request_id channel::expect(reply_handler handler) {
  std::unique_lock lock(mutex_);
  const auto id = ++last_id_;
  if (!closed_by_) {
    pending_.emplace(id, std::move(handler));
    return id;
  }
  auto cause = *closed_by_;
  lock.unlock();
  cause.work = outcome::not_run;
  handler(std::move(cause));
  return id;
}

void channel::cancel(messages::request_id id) {
  if (take_handler(id)) {
    wire_->send(messages::cancel_request{id}, urgency::immediate);
  }
}

bool channel::is_closed() const {
  const std::scoped_lock lock(mutex_);
  return closed_by_.has_value();
}

void channel::on_message(messages::message incoming) {
  if (auto* answer = std::get_if<messages::reply>(&incoming)) {
    if (const auto handler = take_handler(answer->id)) {
      handler(std::move(answer->body));
    }
  } else if (const auto listener = listener_.lock()) {
    listener->on_message(std::move(incoming));
  }
}

void channel::on_closed(const error& cause) {
  std::unique_lock lock(mutex_);
  closed_by_ = cause;
  const auto unanswered = std::exchange(pending_, {});
  lock.unlock();
  if (const auto listener = listener_.lock()) {
    listener->on_closed(cause);
  }
  for (const auto& [id, handler] : unanswered) {
    handler(cause);
  }
}

channel::reply_handler channel::take_handler(messages::request_id id) {
  const std::scoped_lock lock(mutex_);
  auto entry = pending_.extract(id);
  return entry ? std::move(entry.mapped()) : nullptr;
}

messages::reply_body ask_once(std::shared_ptr<link> wire, messages::request_body body) {
  const auto asked = channel::open(std::move(wire));
  const auto answer = std::make_shared<std::promise<messages::reply_body>>();
  asked->request(std::move(body),
                 [answer](messages::reply_body reply) { answer->set_value(std::move(reply)); });
  auto reply = os::await(answer->get_future());
  asked->wire().close({errc::cancelled, "the one request is answered"});
  return reply;
}

error failure_in(messages::reply_body body) {
  if (auto* failure = std::get_if<error>(&body)) {
    return std::move(*failure);
  }
  if (auto* failure = std::get_if<messages::compile_failure>(&body)) {
    return std::move(failure->cause);
  }
  return {errc::protocol, "the node's reply does not fit the request", {}, outcome::unknown};
}

result<compilation> compilation_in(messages::reply_body body) {
  if (auto* answer = std::get_if<compilation>(&body); answer != nullptr && answer->code) {
    return std::move(*answer);
  }
  return fail(failure_in(std::move(body)));
}

} // namespace gpubridge::net
