#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/dtype.hpp>
#include <gpubridge/error.hpp>

namespace gpubridge {

// These are stored, so they grow only at their ends.

/// How a swarm runs. They are given with its source, and replaced with it.
struct swarm_options {
  /// Up to 256, and fixed when the swarm is made. 0 for two for each device, and at least 16.
  std::uint32_t partitions = 0;
  /// How many handlers in a row one message of a client may set off. The next message is set aside.
  std::uint32_t max_hops = 10'000;
  /// The messages from actors that may wait at one partition.
  std::uint64_t waiting_bytes = std::uint64_t{128} << 20U;
  /// After this time a handler counts as endless.
  std::chrono::milliseconds handler_time = std::chrono::seconds(30);

  friend bool operator==(const swarm_options&, const swarm_options&) = default;
};

/// Numbers of one type that follow each other in a struct.
struct member_run {
  /// With `opaque` they are bytes of something that is no plain struct.
  dtype type = dtype::opaque;
  std::uint32_t offset_bytes = 0;
  std::uint32_t count = 0;

  friend bool operator==(const member_run&, const member_run&) = default;
};

/// A state, a message or an answer, as the device has it.
struct value_layout {
  /// 0 where there is none.
  std::uint32_t size_bytes = 0;
  /// All its numbers in their order, at any depth.
  std::vector<member_run> members{};

  friend bool operator==(const value_layout&, const value_layout&) = default;
};

struct handler_info {
  std::string name;
  value_layout message{};
  value_layout answer{};
};

/// A swarm at its last checkpoint.
struct swarm_info {
  std::uint32_t partitions = 0;
  std::uint64_t actors = 0;
  std::uint64_t set_aside = 0;
  value_layout state{};
  std::vector<handler_info> handlers{};
};

/// A message that had no effect, since its handler failed.
struct set_aside_message {
  std::uint64_t key = 0;
  std::string handler{};
  bytes message{};
  error cause{};
};

} // namespace gpubridge
