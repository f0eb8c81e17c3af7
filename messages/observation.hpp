#pragma once

// How a node tells what it is doing: its statistics, and traces.

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "messages/fast_paths.hpp"
#include "os/log.hpp"

namespace gpubridge::messages {

/// Answered with `node_statistics`. Its counts are since the process started.
struct query_statistics {};

struct device_statistics {
  std::uint64_t free_bytes = 0;
  std::uint64_t pooled_bytes = 0;
  std::uint64_t queues = 0;
  std::uint64_t queued_commands = 0;
  std::uint64_t launches = 0;
  std::uint64_t uploaded_bytes = 0;
  std::uint64_t downloaded_bytes = 0;
  std::uint64_t failed_queues = 0;
  std::uint64_t grains = 0;
  std::uint64_t waiting_calls = 0;
  path_reports paths{};
  /// As in `grain_usage`, of all its grains. The bytes include shared data.
  double grain_load = 0;
  std::uint64_t grain_bytes = 0;
};

/// The upper bounds of a histogram's buckets. One more has all that is slower.
inline constexpr auto time_bounds = [] {
  std::array<std::chrono::nanoseconds, 15> bounds{std::chrono::microseconds(10),
                                                  std::chrono::microseconds(30)};
  for (std::size_t index = 2; index < bounds.size(); ++index) {
    bounds.at(index) = bounds.at(index - 2) * 10;
  }
  return bounds;
}();

struct time_counts {
  std::array<std::uint64_t, time_bounds.size() + 1> counts{};
  std::chrono::nanoseconds sum{};
};

/// From each call's arrival at the node.
struct method_statistics {
  std::string name;
  time_counts until_start{};
  time_counts until_answer{};
};

/// One active grain, over the last few seconds.
struct grain_usage {
  /// "TYPE/KEY".
  std::string name;
  std::uint32_t device = 0;
  /// In seconds a second.
  double load = 0;
  double calls_per_second = 0;
  std::uint64_t held_bytes = 0;
};

/// How many of its busiest grains a node names, and how many of its largest.
inline constexpr std::size_t listed_grains = 20;

struct grain_statistics {
  std::string type;
  std::uint64_t active = 0;
  std::uint64_t activations = 0;
  std::uint64_t calls = 0;
  std::uint64_t failed_calls = 0;
  std::uint64_t saves = 0;
  std::uint64_t failed_saves = 0;
  /// The active grains with a change that is not saved, and the age of the oldest such change.
  std::uint64_t unsaved = 0;
  std::chrono::nanoseconds oldest_unsaved{};
  /// To other nodes.
  std::uint64_t moves = 0;
  /// Those that have been called.
  std::vector<method_statistics> methods{};
};

struct cache_statistics {
  /// The requests that got code, by `cache_level`.
  std::array<std::uint64_t, 4> answers{};
  std::uint64_t failures = 0;
  std::uint64_t memory_bytes = 0;
};

struct compiler_statistics {
  std::uint64_t workers = 0;
  std::uint64_t busy_workers = 0;
  std::uint64_t waiting_jobs = 0;
  std::uint64_t jobs = 0;
  std::chrono::nanoseconds busy_time{};
};

struct grain_work {
  /// The grains that are busy, and their calls and streams that have not ended.
  std::uint64_t open = 0;
  std::uint64_t calls_begun = 0;
};

/// What carries the data of large transfers.
enum class bulk_path : std::uint8_t { socket, shared_memory, ucx };
inline constexpr std::array bulk_path_names{"socket", "shared_memory", "ucx"};
/// Bytes, by their path.
using bulk_statistics = std::array<std::uint64_t, bulk_path_names.size()>;

struct node_statistics {
  std::chrono::nanoseconds uptime{};
  bool holds_lease = false;
  std::uint64_t connections = 0;
  /// In the order of `node_info::devices`.
  std::vector<device_statistics> devices;
  std::vector<grain_statistics> grains;
  cache_statistics cache;
  compiler_statistics compilers;
  os::log_memory log;
  /// Once it has heard that the first node is stopping.
  std::optional<grain_work> finishing{};
  bulk_statistics bulk_bytes{};
  /// Its busiest grains and its largest, each once.
  std::vector<grain_usage> notable_grains{};
};

/// Has the node record until `finish_trace` or the end of the connection. Answered with
/// `trace_clock`; asking again only reads that clock.
struct start_trace {
  /// Counts only within the connection.
  std::uint64_t id = 0;
};

/// The time since the node started to record.
struct trace_clock {
  std::chrono::nanoseconds now{};
};

/// Answered with `trace_part`.
struct finish_trace {
  std::uint64_t id = 0;
};

struct trace_span {
  /// The heading that it stands under, as in "cuda:0 kernels".
  std::string row;
  std::string name;
  /// By the `trace_clock`.
  std::chrono::nanoseconds begin{};
  std::chrono::nanoseconds duration{};
  std::string detail{};
  /// These are 0 where they do not apply.
  std::uint64_t size_bytes = 0;
  std::uint64_t queue = 0;
};

struct trace_part {
  std::vector<trace_span> spans;
  /// Those that came when the node had no more room.
  std::uint64_t dropped_spans = 0;
};

} // namespace gpubridge::messages
