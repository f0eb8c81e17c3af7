#include <gpubridge/topic.hpp>

#include <fmt/core.h>

#include "client/grains/topic_reader.hpp"
#include "client/hosting/hosting.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "os/ids.hpp"

namespace gpubridge {

namespace {

using client::handle_access;
namespace protocol = messages::topic;

} // namespace

void detail::await_items(client::topic_reader& from, topic_wait wait, bool expires) {
  from.await(std::move(wait), expires);
}

bool detail::is_cancelled(const client::topic_reader& reader) {
  return reader.is_cancelled();
}

detail::any_topic::any_topic(const cluster& client, const std::string& name)
    : any_grain(client.grain(protocol::type, name)), client_(client), name_(name) {}

void detail::any_topic::publish_encoded(result<bytes> message) const {
  if (message && message->size() > protocol::max_message_bytes) {
    message = fail(errc::limit_exceeded,
                   fmt::format("a message of {} bytes is over a topic's limit of {}",
                               message->size(), protocol::max_message_bytes));
  }
  if (message) {
    send_by_name(protocol::publish, std::move(*message));
  } else {
    refuse_send(std::move(message.error()));
  }
}

subscription::subscription(const cluster& client, const std::string& topic)
    : reader_(std::make_shared<client::topic_reader>(
          client::hosting::as_caller(client, os::random_number(1)).grain(protocol::type, topic),
          handle_access::state(client)->timeout())),
      owner_(nullptr, [reader = reader_, forks = detail::fork_count](const void*) {
        if (forks == detail::fork_count) {
          reader->cancel();
        } else {
          detail::leave_to_parent(reader);
        }
      }) {
  reader_->start();
}

future<void> subscription::ready() const {
  return handle_access::anchored(reader_->ready(), owner_);
}

void subscription::cancel() const {
  reader_->cancel();
}

void subscription::listen(std::function<void(const detail::topic_item&)> handler) const {
  reader_->listen(std::move(handler));
}

} // namespace gpubridge
