#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "cluster/transport/bulk_data.hpp"

namespace gpubridge::net::ucx {

/// Puts the messages from a socket and the payloads from a bulk channel together again, in the
/// socket's order.
class payload_joiner {
public:
  struct whole_message {
    messages::message message;
    /// What the bulk channel brought of it, if anything.
    std::optional<shared_bytes> payload;
  };

  /// The next message that has a place for a payload gets the bulk channel's next.
  void announce_payload() { announced_ = true; }

  /// Whether `message` can skip `add`, since it neither lacks anything nor comes after one that
  /// does.
  bool lets_pass(messages::message& message) const;

  /// Fails if too much waits already.
  result<void> add(messages::message message);
  void add(shared_bytes payload) { payloads_.push_back(std::move(payload)); }

  std::optional<whole_message> next();

  bool holds_messages() const { return !messages_.empty(); }

private:
  struct held_message {
    messages::message message;
    bool lacks_payload = false;
    std::uint64_t weight_bytes = 0;
  };

  std::deque<held_message> messages_;
  std::deque<shared_bytes> payloads_;
  std::uint64_t held_bytes_ = 0;
  bool announced_ = false;
};

} // namespace gpubridge::net::ucx
