#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include "messages/observation.hpp"

namespace gpubridge::actors {

/// Safe to use from any thread.
class time_histogram {
public:
  void add(std::chrono::nanoseconds time) {
    const auto bucket = std::ranges::lower_bound(messages::time_bounds, time);
    counts_.at(bucket - messages::time_bounds.begin()).fetch_add(1, std::memory_order_relaxed);
    sum_ns_.fetch_add(time.count(), std::memory_order_relaxed);
  }

  messages::time_counts read() const {
    messages::time_counts found{{}, std::chrono::nanoseconds(sum_ns_)};
    std::ranges::copy(counts_, found.counts.begin());
    return found;
  }

private:
  std::array<std::atomic<std::uint64_t>, messages::time_bounds.size() + 1> counts_{};
  std::atomic<std::int64_t> sum_ns_ = 0;
};

/// Of one method on one node, from each call's arrival.
struct call_times {
  time_histogram until_start;
  time_histogram until_answer;
};

} // namespace gpubridge::actors
