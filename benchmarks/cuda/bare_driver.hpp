#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include <gpubridge/kernel.hpp>

#include "gpu/cuda/driver.hpp"

namespace gpubridge::bench {

/// One stream on the first GPU, used as a hand-written program would. A call that fails ends the
/// program, and what it makes lasts as long as the context.
class bare_driver {
public:
  /// Makes the primary context current on this thread.
  bare_driver();

  CUstream stream() const { return stream_; }

  /// Zero-filled.
  CUdeviceptr allocate(std::size_t size_bytes) const;
  void* allocate_pinned(std::size_t size_bytes) const;
  CUfunction load(const compiled_kernel& built) const;
  /// A chain of one-thread launches. `before_each` may change what the arguments point to.
  CUgraphExec build_graph(CUfunction function, void** arguments, std::uint32_t count,
                          const std::function<void(std::uint32_t index)>& before_each) const;

  // These four only enqueue.
  void write(CUdeviceptr to, std::span<const std::byte> from) const;
  void read(std::span<std::byte> to, CUdeviceptr from) const;
  void launch_one_thread(CUfunction function, void** arguments) const;
  void launch(CUgraphExec graph) const;

  /// Spins until the stream is idle.
  void wait() const;
  /// The same without an event.
  void synchronise() const;

private:
  void check(CUresult status) const;

  const gpu::cuda::driver& api_;
  CUstream stream_ = nullptr;
  CUevent event_ = nullptr;
  CUmemoryPool pool_ = nullptr;
};

} // namespace gpubridge::bench
