#pragma once

#include <memory>
#include <vector>

#include "gpu/opencl/pipeline.hpp"
#include "gpu/scheduling/stream_runner.hpp"
#include "gpu/scheduling/thread_pool.hpp"

namespace gpubridge::gpu::opencl {

/// Gives each stream a thread and a pipeline for as long as it has work. Any OpenCL call may block,
/// so no two streams share a thread.
class dispatcher final : public stream_runner {
public:
  explicit dispatcher(context& driver)
      : stream_runner(driver, "gb-opencl-watch"), driver_(driver) {}

  void submit(const std::shared_ptr<batch_queue>& queue, std::vector<operation> batch,
              callback<void> done) override;

  /// Ends the threads, after `close` or `abandon`. They may be stuck in the driver.
  void stop();

private:
  /// Streams that have work beyond this many wait for another to run out of it.
  static constexpr std::size_t max_threads = 256;

  void drain(const std::shared_ptr<batch_queue>& queue);
  result<std::unique_ptr<pipeline>> take_pipeline();

  context& driver_;
  std::vector<std::unique_ptr<pipeline>> spare_pipelines_;
  thread_pool threads_{max_threads, "gb-opencl"};
};

} // namespace gpubridge::gpu::opencl
