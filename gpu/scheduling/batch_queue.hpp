#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "gpu/device.hpp"

namespace gpubridge::gpu {

using shared_batch = std::shared_ptr<const std::vector<operation>>;

/// One stream's unanswered batches. It never calls the driver, so it can answer them all, once
/// each and in order, even while the thread that issues them is stuck there.
///
/// Any thread may call any function, and those that settle a batch may run callbacks.
class batch_queue {
public:
  using blamer = std::function<void(error&, const std::vector<shared_batch>&)>;

  /// True if nothing serves this queue, and the caller must see that something does.
  [[nodiscard]] bool push(std::vector<operation> batch, callback<void> done);

  /// The next batch to issue; null if none waits or the queue has failed.
  shared_batch start_next();

  /// The oldest started batch is off the device.
  void end_oldest();

  /// Lets go of what serves it, unless a batch has yet to end.
  [[nodiscard]] bool try_detach();

  /// From now on nothing starts, and every batch ends with the first such cause.
  void fail(error cause);
  bool failed() const { return failed_; }

  /// Fails the queue without waiting for what has started. `blame`, which runs under the queue's
  /// lock, may amend the cause in view of those batches.
  void abandon(error cause, const blamer& blame = {});

  /// The device has finished some of what was started.
  void note_progress();
  /// Of a failed queue: when it failed, or that happened last.
  std::chrono::steady_clock::time_point last_progress();

  /// Whether nothing that has started is left.
  bool is_drained();
  /// Visits the steps of the started batches, under the queue's lock. False if there are none.
  bool for_each_started(const std::function<void(const operation&)>& visit);

  /// Waits for a failed queue's started batches. False once `patience` passes with no progress.
  bool await_drained(std::chrono::milliseconds patience);

private:
  struct entry {
    shared_batch batch;
    callback<void> done;
    bool succeeded = false;
  };

  void deliver(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable drained_;
  // A batch moves through these in turn.
  std::deque<entry> waiting_;
  std::deque<entry> started_;
  std::deque<entry> ended_;
  std::optional<error> failure_;
  std::atomic<bool> failed_ = false;
  std::chrono::steady_clock::time_point last_progress_;
  bool attached_ = false;
  bool delivering_ = false;
};

} // namespace gpubridge::gpu
