#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

#include <gpubridge/error.hpp>

namespace gpubridge::gpu {

/// The memory of the machine, and of this process's control groups of version 1 or 2.
///
/// Linux grants memory that it does not have, and kills a process once the pages are touched. So a
/// device whose buffers are in host memory asks here just before it touches them, a little at a
/// time. It thereby sees what other nodes and programs have taken. Any thread may use it.
class host_memory {
public:
  /// `proc` and `sys` are looked for in `root`.
  explicit host_memory(const std::filesystem::path& root = "/");

  /// The lowest limit, less a reserve for the node itself and its compilers.
  std::uint64_t usable_bytes() const { return total_bytes_ - reserve_bytes(); }

  /// Counts `now_bytes` as taken, if they and `later_bytes` can be spared. The error is an
  /// `errc::out_of_memory` whose message says how much can.
  result<void> book(std::uint64_t now_bytes, std::uint64_t later_bytes = 0);

private:
  struct control_group {
    std::filesystem::path limit;
    std::filesystem::path usage;
    /// Goes before the names in memory.stat that cover the groups below too.
    std::string prefix;
  };

  std::uint64_t reserve_bytes() const;
  void measure();

  std::filesystem::path meminfo_;
  std::uint64_t total_bytes_ = 0;
  /// Those that have a limit.
  std::vector<control_group> groups_;

  std::mutex mutex_;
  std::chrono::steady_clock::time_point measured_;
  std::uint64_t spare_bytes_ = 0;
  /// What may be booked before the files are read again.
  std::uint64_t allowance_bytes_ = 0;
};

} // namespace gpubridge::gpu
