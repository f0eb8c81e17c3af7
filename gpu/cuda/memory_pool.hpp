#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "gpu/cuda/block_source.hpp"
#include "gpu/cuda/context.hpp"
#include "gpu/scheduling/job_thread.hpp"

namespace gpubridge::gpu::cuda {

/// Cleared device memory. Getting more from the driver is slow, so that is done on `thread` alone.
///
/// Each block has the margins of `margins.hpp`. The last few small blocks that were freed are
/// cleared and kept as spares. Taking one needs no other thread and no trip to the GPU, which
/// together last as long as many a kernel.
class memory_pool : public resource {
public:
  struct request {
    std::uint64_t size_bytes = 0;
    bool is_guarded = false;
  };

  memory_pool(context& gpu, job_thread& thread) : gpu_(gpu), thread_(thread) {}
  ~memory_pool() override;

  result<void> open();

  void allocate(memory_owner owner, std::uint64_t size_bytes,
                callback<std::shared_ptr<memory>> done);
  void trim();
  memory_usage usage();

private:
  class block;

  struct range {
    /// Of the first margin.
    CUdeviceptr address = 0;
    std::uint64_t padded_bytes = 0;
    request made_for;

    CUdeviceptr buffer_address() const;
  };

  std::optional<range> take_spare(request wanted);
  result<std::shared_ptr<memory>> take_new(request wanted);
  CUresult reserve(range& wanted);
  void give_back(range freed);
  /// All that was freed meanwhile shares one wait for the stream.
  void collect_freed();
  /// Writes the zeros and the guards.
  result<void> clear(std::span<const range> dirty);
  void release(std::span<const range> unused);
  /// Releases the oldest spares beyond that count. True if there were any.
  bool keep_spares(std::size_t count);
  result<void> await_stream();
  memory_usage last_usage() const;
  /// Both leave the last figures standing where the driver gives none.
  void measure();
  bool measure_pool();

  context& gpu_;
  job_thread& thread_;
  std::unique_ptr<block_source> source_;
  CUstream stream_ = nullptr;
  std::atomic<std::uint64_t> used_bytes_ = 0;
  /// What the pool has from the driver, and that plus what the driver has left.
  std::atomic<std::uint64_t> reserved_bytes_ = 0;
  std::atomic<std::uint64_t> reachable_bytes_ = 0;
  std::atomic<bool> measuring_ = false;

  std::mutex mutex_;
  std::vector<range> freed_;
  /// Oldest first.
  std::deque<range> spares_;
};

} // namespace gpubridge::gpu::cuda
