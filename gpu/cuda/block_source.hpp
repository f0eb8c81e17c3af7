#pragma once

#include <cstdint>
#include <memory>

#include "gpu/cuda/context.hpp"

namespace gpubridge::gpu::cuda {

/// Where a `memory_pool` gets its blocks. It keeps what is given back until it is trimmed. Only the
/// pool's thread uses it.
class block_source : public resource {
public:
  /// The block is not cleared. It is ready for `stream`, and for others once that has been awaited.
  virtual CUresult take(CUdeviceptr& address, std::uint64_t size_bytes, CUstream stream) = 0;
  virtual CUresult give_back(CUdeviceptr address, CUstream stream) = 0;

  /// Returns unused blocks to the driver, while it holds more than `total_bytes` in all. The stream
  /// of `give_back` must have been synchronised.
  virtual void trim_to(std::uint64_t total_bytes) = 0;

  /// What it has from the driver, used or not.
  virtual result<std::uint64_t> reserved_bytes() = 0;
};

/// A stream-ordered pool of our own, so that the application's default pool keeps its settings.
result<std::unique_ptr<block_source>> open_driver_pool(context& gpu);

/// A cache of `cuMemAlloc` blocks, for a GPU that has no such pools.
std::unique_ptr<block_source> open_block_cache(context& gpu);

} // namespace gpubridge::gpu::cuda
