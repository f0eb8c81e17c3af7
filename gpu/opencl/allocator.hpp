#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "gpu/memory/host_memory.hpp"
#include "gpu/opencl/context.hpp"
#include "gpu/scheduling/job_thread.hpp"

namespace gpubridge::gpu::opencl {

/// Device memory, as coarse-grained shared virtual memory. The driver is called on `thread` alone.
/// OpenCL does not say what is free, so that is the device's memory less what was allocated here.
class allocator : public resource {
public:
  allocator(context& driver, job_thread& thread) : driver_(driver), thread_(thread) {}

  result<void> open();

  static std::uint64_t footprint_bytes(std::uint64_t size_bytes, bool is_guarded);

  void allocate(std::uint64_t size_bytes, bool is_guarded, callback<std::shared_ptr<memory>> done);
  void trim();
  std::uint64_t free_bytes() const { return driver_.info().memory_bytes - used_bytes_; }

private:
  class block;

  result<std::shared_ptr<memory>> take(std::uint64_t size_bytes, bool is_guarded);
  /// Writes the zeros and the guards.
  result<void> clear(const block& fresh);

  context& driver_;
  job_thread& thread_;
  owned<cl_command_queue> queue_;
  std::uint64_t max_block_bytes_ = 0;
  /// Set where the device's memory is the host's.
  std::optional<host_memory> host_;
  std::atomic<std::uint64_t> used_bytes_ = 0;
};

} // namespace gpubridge::gpu::opencl
