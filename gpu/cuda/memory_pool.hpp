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

/// Device memory, which the first stream to use it clears. Getting more from the driver is slow, so
/// that is done on `thread` alone.
///
/// Each block has the margins of `margins.hpp`. The last few that were freed are kept as spares, if
/// they are small or were for a kernel to overwrite. Taking one needs no other thread, and it is
/// known whose data it holds.
///
/// The pool's stream may share a hardware queue with a long kernel. While it is stuck there, blocks
/// come from `cuMemAlloc`, which needs no stream.
class memory_pool : public resource {
public:
  struct request {
    std::uint64_t size_bytes = 0;
    memory_owner owner;
  };

  memory_pool(context& gpu, job_thread& thread) : gpu_(gpu), thread_(thread) {}
  ~memory_pool() override;

  result<void> open();

  void allocate(memory_owner owner, std::uint64_t size_bytes,
                callback<std::shared_ptr<memory>> done);
  /// Gives all that is free back to the driver, now and when that client's last blocks have gone.
  void forget(std::uint64_t client);
  memory_usage usage();

private:
  class block;

  struct range {
    /// Of the first margin.
    CUdeviceptr address = 0;
    std::uint64_t padded_bytes = 0;
    block_source* source = nullptr;
    /// The only client whose data it may hold; 0 if that is not known.
    std::uint64_t sole_user = 0;
  };

  std::optional<range> take_spare(request wanted);
  result<std::shared_ptr<memory>> take_new(request wanted);
  CUresult reserve(range& wanted);
  CUresult take_ready(range& wanted);
  CUresult take_aside(range& wanted);
  void give_back(range freed, bool is_spare, std::uint64_t client);
  void trim();
  /// All that was freed meanwhile shares one wait for the stream.
  void collect_freed();
  void release(std::span<const range> unused);
  /// Gives the driver what is beyond the pool's share, unless the stream is stuck.
  void trim_if_owed();
  /// True if there were any.
  bool release_spares();
  /// False if the device is lost, or if it `may_give_up` and the stream seems to be behind a
  /// kernel.
  bool await_stream(bool may_give_up);
  memory_usage last_usage() const;
  /// Both leave the last figures standing where the driver gives none.
  void measure();
  bool measure_pool();

  context& gpu_;
  job_thread& thread_;
  std::unique_ptr<block_source> source_;
  /// Opened when the stream is first stuck.
  std::unique_ptr<block_source> aside_;
  CUstream stream_ = nullptr;
  bool is_stuck_ = false;
  bool is_trim_owed_ = false;
  std::atomic<std::uint64_t> used_bytes_ = 0;
  /// What the pool has from the driver, and that plus what the driver has left.
  std::atomic<std::uint64_t> reserved_bytes_ = 0;
  std::atomic<std::uint64_t> reachable_bytes_ = 0;
  std::atomic<bool> measuring_ = false;

  std::mutex mutex_;
  std::vector<range> freed_;
  /// Oldest first.
  std::deque<range> spares_;
  std::uint64_t spare_bytes_ = 0;
  /// The latest clients that have left. Their cancelled work may hold blocks for a while.
  std::deque<std::uint64_t> departed_;
};

} // namespace gpubridge::gpu::cuda
