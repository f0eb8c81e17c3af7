#pragma once

#include "gpu/scheduling/cancel_watch.hpp"
#include "gpu/scheduling/driver_context.hpp"

namespace gpubridge::gpu {

/// A base for what feeds a device's streams to its driver. It knows which of them have work, and
/// so can answer for them all when the device is lost or closed. Any thread may use it.
class stream_runner : public resource {
public:
  stream_runner(driver_context& driver, const char* watch_name)
      : cancels_(watch_name), context_(driver) {}

  std::unique_ptr<stream> open_stream();

  virtual void submit(const std::shared_ptr<batch_queue>& queue, std::vector<operation> batch,
                      callback<void> done) = 0;

  cancel_watch& cancels() { return cancels_; }

  /// Answers every batch, present and future, without the threads that run them.
  void abandon(const error& cause, const batch_queue::blamer& blame = {});

  /// Cancels every queue, present and future, and waits until they drain or the device is lost.
  void close(const error& cause);

protected:
  using queue_list = std::vector<std::shared_ptr<batch_queue>>;

  /// A queue that got new work just after it was detached is listed twice, and stays listed once.
  void forget(const std::shared_ptr<batch_queue>& queue);

  std::mutex mutex_;
  /// Every queue that has work. Once there is a refusal, `submit` adds none.
  queue_list busy_;
  std::optional<error> refusal_;
  cancel_watch cancels_;

private:
  /// Returns the queues that have work.
  queue_list refuse(const error& cause);

  driver_context& context_;
};

} // namespace gpubridge::gpu
