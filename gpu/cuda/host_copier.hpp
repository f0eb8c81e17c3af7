#pragma once

#include <cstddef>
#include <functional>
#include <future>
#include <span>
#include <utility>
#include <vector>

#include "gpu/cuda/context.hpp"
#include "gpu/scheduling/job_thread.hpp"

namespace gpubridge::gpu::cuda {

struct host_copy {
  std::span<const std::byte> from;
  std::byte* to = nullptr;
};

/// The thread that copies between callers' memory and staging slots. Filling one slot takes as long
/// as dozens of launches, and a page that is not resident takes far longer.
class host_copier {
public:
  /// Up to this much of a slot is quicker to copy than to hand over.
  static constexpr std::size_t max_inline_bytes = std::size_t{128} << 10U;

  host_copier(context& gpu, std::function<void()> on_copied)
      : gpu_(gpu), on_copied_(std::move(on_copied)) {}

  /// The memory must stay until the future is ready, or the device is lost.
  std::future<void> start(std::vector<host_copy> copies);

  void stop() { thread_.stop(); }

private:
  context& gpu_;
  std::function<void()> on_copied_;
  job_thread thread_{"gb-cuda-staging"};
};

} // namespace gpubridge::gpu::cuda
