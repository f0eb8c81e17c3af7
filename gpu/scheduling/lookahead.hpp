#pragma once

// How much work a driver is given ahead.
//
// What a driver has cannot be cancelled, but a GPU that is given one launch at a time idles between
// short ones. So launches are timed, and more is issued only while those in flight are expected to
// end within `lookahead_time`. Nothing that writes is issued behind a longer launch, or behind one
// that has not been timed yet.

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <vector>

#include "gpu/device.hpp"

namespace gpubridge::gpu {

inline constexpr std::chrono::nanoseconds lookahead_time = std::chrono::milliseconds(50);

/// How long one kernel's launches of about one size take. Any thread may use it.
class launch_time {
public:
  /// Zero at first.
  std::chrono::nanoseconds measured() const { return measured_.load(std::memory_order_relaxed); }

  /// Its share of `lookahead_time`. One quick run says little of the next, whose arguments differ,
  /// so no more launches fit than have been timed.
  std::chrono::nanoseconds expected() const;

  void record(std::chrono::nanoseconds took);

private:
  std::atomic<std::chrono::nanoseconds> measured_;
  std::atomic<std::int64_t> count_ = 0;
};

/// Those of a program's kernels.
class launch_times {
public:
  explicit launch_times(std::size_t kernels) : by_kernel_(kernels) {}

  launch_time& of(const launch_operation& launch);

private:
  std::vector<std::array<launch_time, 16>> by_kernel_;
};

/// Launches whose end is seen together. Their code must stay loaded until `finish`.
class timed_launches {
public:
  /// Returns what it expects of this one.
  std::chrono::nanoseconds add(launch_time& launch);
  std::chrono::nanoseconds expected() const { return expected_; }

  /// Divides the time that they took between them, and starts over.
  void finish(std::chrono::nanoseconds took);

private:
  struct entry {
    launch_time* launch = nullptr;
    double weight = 0;
  };

  std::vector<entry> entries_;
  std::chrono::nanoseconds expected_{};
};

} // namespace gpubridge::gpu
