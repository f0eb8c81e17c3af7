#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "gpu/opencl/pipeline.hpp"
#include "gpu/scheduling/cancel_watch.hpp"
#include "gpu/scheduling/thread_pool.hpp"

namespace gpubridge::gpu::opencl {

/// Gives each stream a thread and a pipeline for as long as it has work. Any OpenCL call may block,
/// so no two streams share a thread.
class dispatcher : public resource {
public:
  explicit dispatcher(context& driver) : driver_(driver) {}

  void submit(const std::shared_ptr<batch_queue>& queue, std::vector<operation> batch,
              callback<void> done);

  cancel_watch& cancels() { return cancels_; }

  /// Answers every batch, present and future, without the threads that run them.
  void abandon(const error& cause);

  /// Cancels every queue, present and future, and waits until they drain or the device is lost.
  void close(const error& cause);

  /// Ends the threads, after `close` or `abandon`. They may be stuck in the driver.
  void stop();

private:
  using queue_list = std::vector<std::shared_ptr<batch_queue>>;

  /// Streams that have work beyond this many wait for another to run out of it.
  static constexpr std::size_t max_threads = 256;

  void drain(const std::shared_ptr<batch_queue>& queue);
  result<std::unique_ptr<pipeline>> take_pipeline();
  void forget(const std::shared_ptr<batch_queue>& queue, std::unique_ptr<pipeline> used);
  /// Returns the queues that have work.
  queue_list refuse(const error& cause);

  context& driver_;

  std::mutex mutex_;
  queue_list busy_;
  std::vector<std::unique_ptr<pipeline>> spare_pipelines_;
  std::optional<error> refusal_;

  cancel_watch cancels_{"gb-opencl-watch"};
  thread_pool threads_{max_threads, "gb-opencl"};
};

} // namespace gpubridge::gpu::opencl
