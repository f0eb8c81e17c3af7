#pragma once

// The data of large transfers, which can take a quicker path than the rest of its message.

#include <cstdint>

#include "messages/protocol.hpp"

namespace gpubridge::net {

/// Less than this is quicker on the socket.
inline constexpr std::uint64_t min_payload_bytes = std::uint64_t{64} << 10U;

/// Null unless the message enqueues a step.
messages::queue_step* step_of(messages::message& message);

/// The data of a write, a read or an exchange; null for any other message.
shared_bytes* payload_of(messages::message& message);

// What this process has sent and received in payloads of `min_payload_bytes` or more.
void count_bulk_bytes(messages::bulk_path path, std::uint64_t size_bytes);
messages::bulk_statistics counted_bulk_bytes();

} // namespace gpubridge::net
