// cuMemFree may wait for every running kernel. So blocks are used again where they fit, and the
// rest are freed on a thread of their own, where they hold up no allocation.

#include <atomic>
#include <chrono>
#include <map>
#include <unordered_map>

#include "gpu/cuda/block_source.hpp"
#include "gpu/scheduling/job_thread.hpp"

namespace gpubridge::gpu::cuda {
namespace {

/// A block serves a smaller request if no more than this share of the request is wasted.
constexpr std::uint64_t waste_divisor = 8;
/// How long an allocation waits for the frees that would make room for it.
constexpr std::chrono::seconds free_patience{2};

class block_cache final : public block_source {
public:
  explicit block_cache(context& gpu) : gpu_(gpu) {
    freeing_.post([this] { gpu_.adopt_thread(); });
  }

  ~block_cache() override { trim_to(0); }

  CUresult take(CUdeviceptr& address, std::uint64_t size_bytes, CUstream /*stream*/) override {
    if (const auto fitting = unused_.lower_bound(size_bytes);
        fitting != unused_.end() && fitting->first - size_bytes <= size_bytes / waste_divisor) {
      address = fitting->second;
      unused_.erase(fitting);
      return CUDA_SUCCESS;
    }
    CUresult status = gpu_.api().cuMemAlloc(&address, size_bytes);
    if (status == CUDA_ERROR_OUT_OF_MEMORY) {
      trim_to(0);
      freeing_.ask([] {}).wait_for(free_patience);
      status = gpu_.api().cuMemAlloc(&address, size_bytes);
    }
    if (status == CUDA_SUCCESS) {
      sizes_.emplace(address, size_bytes);
      held_bytes_ += size_bytes;
    }
    return status;
  }

  CUresult give_back(CUdeviceptr address, CUstream /*stream*/) override {
    unused_.emplace(sizes_.at(address), address);
    return CUDA_SUCCESS;
  }

  /// The largest go first, which takes the fewest calls.
  void trim_to(std::uint64_t total_bytes) override {
    while (held_bytes_ > total_bytes && !unused_.empty()) {
      const auto largest = unused_.extract(std::prev(unused_.end()));
      sizes_.erase(largest.mapped());
      held_bytes_ -= largest.key();
      leaving_bytes_ += largest.key();
      freeing_.post([this, address = largest.mapped(), size_bytes = largest.key()] {
        if (!gpu_.lost()) {
          std::ignore = gpu_.check(gpu_.api().cuMemFree(address), "free memory");
        }
        leaving_bytes_ -= size_bytes;
      });
    }
  }

  result<std::uint64_t> reserved_bytes() override { return held_bytes_ + leaving_bytes_; }

private:
  context& gpu_;
  /// Of every block, used or not, and their sum.
  std::unordered_map<CUdeviceptr, std::uint64_t> sizes_;
  std::uint64_t held_bytes_ = 0;
  /// By size.
  std::multimap<std::uint64_t, CUdeviceptr> unused_;
  std::atomic<std::uint64_t> leaving_bytes_ = 0;
  job_thread freeing_{"gb-cuda-free"};
};

} // namespace

std::unique_ptr<block_source> open_block_cache(context& gpu) {
  return std::make_unique<block_cache>(gpu);
}

} // namespace gpubridge::gpu::cuda
