#pragma once

// What follows a cancel on a device that cannot take back what it has been given.
//
// The cancelled work runs out. Until it has, it holds the buffers that it may write, and other
// streams' writes to those wait: it must not overwrite what was written after the cancel. If it
// makes no progress for the operator's limit, it is overdue.

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_set>
#include <vector>

#include "gpu/scheduling/batch_queue.hpp"

namespace gpubridge::gpu {

/// Any thread may use it. Its own never calls the driver, where an endless kernel can trap one.
class cancel_watch : public resource {
public:
  explicit cancel_watch(const char* thread_name);
  ~cancel_watch() override { stop(); }

  /// As `device::limit_cancels`.
  void set_limit(std::chrono::milliseconds limit, overdue_handler on_overdue);

  void cancel(const std::shared_ptr<batch_queue>& queue, error cause);

  /// Whether `next` must not be issued yet.
  bool holds_up(const operation& next);

  /// Time in which the driver serves nobody does not count.
  void stop_clock();
  void resume_clock();

  /// Ends the thread.
  void stop();

private:
  using clock = std::chrono::steady_clock;

  struct cancelled_work {
    std::shared_ptr<batch_queue> queue;
    /// The addresses of the buffers that it may write.
    std::unordered_set<std::uint64_t> held;
    /// Since its last progress, while the clock ran.
    clock::duration stalled{};
  };

  void run();
  /// Adds the time since the last call, and gives the longest stall.
  clock::duration count_time();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<cancelled_work> running_;
  /// Whether `running_` has any, for those who ask without the lock.
  std::atomic<bool> is_watching_ = false;
  std::chrono::milliseconds limit_{};
  overdue_handler on_overdue_;
  clock::time_point counted_until_;
  bool is_clock_stopped_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

} // namespace gpubridge::gpu
