#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <utility>

#include "messages/observation.hpp"

namespace gpubridge::actors {

/// Safe to use from any thread.
class time_histogram {
public:
  /// Gathers like times on one thread, such as those of a span's calls, until `flush`.
  class batch {
  public:
    explicit batch(time_histogram& whole) : whole_(whole) {}

    void add(std::chrono::nanoseconds time) {
      const auto bucket = bucket_of(time);
      if (bucket != bucket_) {
        flush();
        bucket_ = bucket;
      }
      ++count_;
      sum_ += time;
    }

    void flush() {
      if (count_ != 0) {
        whole_.add(bucket_, std::exchange(count_, 0), std::exchange(sum_, {}));
      }
    }

  private:
    time_histogram& whole_;
    std::size_t bucket_ = 0;
    std::uint64_t count_ = 0;
    std::chrono::nanoseconds sum_{};
  };

  void add(std::chrono::nanoseconds time) { add(bucket_of(time), 1, time); }

  messages::time_counts read() const {
    messages::time_counts found{{}, std::chrono::nanoseconds(sum_ns_)};
    std::ranges::copy(counts_, found.counts.begin());
    return found;
  }

private:
  static std::size_t bucket_of(std::chrono::nanoseconds time) {
    return std::ranges::lower_bound(messages::time_bounds, time) - messages::time_bounds.begin();
  }

  void add(std::size_t bucket, std::uint64_t count, std::chrono::nanoseconds sum) {
    counts_.at(bucket).fetch_add(count, std::memory_order_relaxed);
    sum_ns_.fetch_add(sum.count(), std::memory_order_relaxed);
  }

  std::array<std::atomic<std::uint64_t>, messages::time_bounds.size() + 1> counts_{};
  std::atomic<std::int64_t> sum_ns_ = 0;
};

/// Of one method on one node, from each call's arrival.
struct call_times {
  time_histogram until_start;
  time_histogram until_answer;
};

} // namespace gpubridge::actors
