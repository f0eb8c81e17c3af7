#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace gpubridge::gpu {

/// A point in one stream's work, for other streams of its device. Any thread may use it.
class event {
public:
  void reach() {
    {
      const std::scoped_lock lock(mutex_);
      is_reached_ = true;
    }
    reached_.notify_all();
  }

  bool is_reached() const { return is_reached_; }

  /// Blocks until it is reached, or for a moment after `is_given_up()`.
  template <class Predicate>
  void await(Predicate is_given_up) {
    constexpr std::chrono::milliseconds poll_interval{10};
    std::unique_lock lock(mutex_);
    while (!is_reached_ && !is_given_up()) {
      reached_.wait_for(lock, poll_interval);
    }
  }

  /// The driver's own event, while that stands for this one. Only the back end uses it.
  void* native = nullptr;

private:
  std::mutex mutex_;
  std::condition_variable reached_;
  std::atomic<bool> is_reached_ = false;
};

} // namespace gpubridge::gpu
