#include "client/session/connection.hpp"

#include <fmt/core.h>

#include "client/async/admission.hpp"

namespace gpubridge::client {

std::shared_ptr<connection> connection::open(std::shared_ptr<net::link> wire,
                                             std::uint64_t incarnation,
                                             std::chrono::milliseconds timeout) {
  auto opened = std::make_shared<connection>(timeout);
  opened->channel_ = net::channel::open(std::move(wire), incarnation, opened);
  return opened;
}

std::shared_ptr<connection> connection::failed(error cause) {
  return open(net::make_failed_link(std::move(cause)), 0, {});
}

void connection::follow_members(member_listener listener) {
  const std::scoped_lock lock(mutex_);
  member_listener_ = std::move(listener);
}

future<messages::reply_body> connection::ask(messages::request_body body) {
  return track(
      [&](auto handler) { return channel_->request(std::move(body), std::move(handler)); });
}

future<messages::reply_body>
connection::ask_device(std::uint32_t device,
                       const std::function<messages::command(messages::request_id)>& make) {
  return track([&](auto handler) {
    const auto id = channel_->expect(std::move(handler));
    wire().send(messages::device_command{device, make(id)}, net::urgency::immediate);
    return id;
  });
}

future<messages::reply_body>
connection::track(const std::function<messages::request_id(net::channel::reply_handler)>& send) {
  const promise<messages::reply_body> answer;
  const auto id = send([answer](messages::reply_body body) {
    if (auto* failure = std::get_if<error>(&body)) {
      answer(fail(std::move(*failure)));
    } else {
      answer(std::move(body));
    }
  });
  answer.when_abandoned([channel = channel_, id](const error&) { channel->cancel(id); });
  return answer.get_future(timeout_);
}

void connection::await_room(queue_flow& flow, bool holds_data, std::unique_lock<std::mutex>& lock) {
  const auto verdict = await_admission(
      progress_, lock, timeout_, [&] { return flow.has_room_for(holds_data); },
      flow.is_overfull(holds_data));
  if (verdict == admission::refused) {
    flow.refuse_as_overfull();
  } else if (verdict == admission::timed_out) {
    flow.abort({errc::timed_out,
                fmt::format("the queue had no room for {} ms", timeout_.count()),
                {},
                outcome::unknown},
               flows_);
  }
}

std::optional<error> connection::closed_by() {
  const std::scoped_lock lock(mutex_);
  return closed_by_;
}

std::vector<std::shared_ptr<queue_flow>> connection::busy_queues(std::uint32_t device) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<queue_flow>> found;
  for (const auto& [id, flow] : busy_) {
    if (flow->device() == device && !flow->is_helper()) {
      found.push_back(flow);
    }
  }
  return found;
}

void connection::on_message(messages::message incoming) {
  std::unique_lock lock(mutex_);
  if (auto* list = std::get_if<messages::member_list>(&incoming);
      list != nullptr && member_listener_) {
    const auto listener = member_listener_;
    lock.unlock();
    listener(std::move(*list));
    return;
  }
  if (const auto* data = std::get_if<messages::read_data>(&incoming)) {
    if (const auto found = busy_.find(data->queue); found != busy_.end()) {
      found->second->on_data(data->data.span());
    }
  } else if (const auto* report = std::get_if<messages::queue_progress>(&incoming)) {
    if (const auto found = busy_.find(report->queue); found != busy_.end()) {
      const auto flow = found->second;
      flow->on_progress(*report, flows_);
      pump(flow);
    }
  } else if (std::holds_alternative<messages::grains_closed>(incoming)) {
    has_closed_grains_ = true;
  }
  notify(lock);
}

void connection::on_closed(const error& cause) {
  std::unique_lock lock(mutex_);
  closed_by_ = cause;
  for (const auto& [id, flow] : std::exchange(busy_, {})) {
    pump(flow);
  }
  const auto listener = std::exchange(member_listener_, nullptr);
  notify(lock);
  if (listener) {
    listener(std::nullopt);
  }
}

void connection::pump(const std::shared_ptr<queue_flow>& flow) {
  if (closed_by_) {
    flow->abort(*closed_by_, flows_);
  }
  flow->pump(flows_);
  if (auto unfinished = flow->take_unfinished(); !unfinished.empty()) {
    const auto call_off = [self = shared_from_this(), flow,
                           unfinished = std::move(unfinished)](const result<void>& failure) {
      for (const auto& work : unfinished) {
        work->call_off(failure.error());
      }
      self->update(flow, [](queue_flow& same) { same.note_called_off(); });
    };
    flows_.due.emplace_back(call_off, fail(flow->failure()));
  }
  if (flow->is_idle()) {
    flow->leave_line(); // Its turn would not find it, and it would go on waiting for that.
    busy_.erase(flow->id());
  } else {
    busy_.try_emplace(flow->id(), flow);
  }
}

void connection::pump_starved() {
  while (!flows_.starved.empty() && flows_.has_window()) {
    const auto id = flows_.starved.front();
    flows_.starved.pop_front();
    if (const auto found = busy_.find(id); found != busy_.end()) {
      const auto flow = found->second;
      flow->leave_line();
      pump(flow);
    }
  }
}

void connection::notify(std::unique_lock<std::mutex>& lock) {
  pump_starved();
  const auto due = std::exchange(flows_.due, {});
  const bool room_made = std::exchange(flows_.room_made, false);
  lock.unlock();
  if (room_made) {
    progress_.notify_all();
  }
  for (const auto& [done, outcome] : due) {
    done(outcome);
  }
}

} // namespace gpubridge::client
