#include "cluster/transport/ucx/payload_joiner.hpp"

#include <fmt/core.h>

#include "cluster/transport/ucx/bulk_channel.hpp"
#include "messages/codec.hpp"

namespace gpubridge::net::ucx {

namespace {

std::uint64_t weight_of(const messages::message& message) {
  bytes encoded;
  std::vector<messages::borrowed_blob> uncopied;
  return sizeof message + messages::append_frame(encoded, uncopied, message);
}

} // namespace

bool payload_joiner::lets_pass(messages::message& message) const {
  return messages_.empty() && (!announced_ || payload_of(message) == nullptr);
}

result<void> payload_joiner::add(messages::message message) {
  if (held_bytes_ > max_waiting_bytes) {
    return fail(errc::overloaded,
                fmt::format("over {} bytes of messages wait for a payload", max_waiting_bytes));
  }
  const bool lacks_payload = payload_of(message) != nullptr && std::exchange(announced_, false);
  const auto weight = weight_of(message);
  held_bytes_ += weight;
  messages_.push_back({std::move(message), lacks_payload, weight});
  return {};
}

std::optional<payload_joiner::whole_message> payload_joiner::next() {
  if (messages_.empty() || (messages_.front().lacks_payload && payloads_.empty())) {
    return std::nullopt;
  }
  whole_message whole{std::move(messages_.front().message), {}};
  if (messages_.front().lacks_payload) {
    whole.payload = payloads_.front();
    *payload_of(whole.message) = std::move(payloads_.front());
    payloads_.pop_front();
  }
  held_bytes_ -= messages_.front().weight_bytes;
  messages_.pop_front();
  return whole;
}

} // namespace gpubridge::net::ucx
