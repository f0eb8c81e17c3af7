#include <limits>

#include "gpu/cuda/block_source.hpp"

namespace gpubridge::gpu::cuda {
namespace {

class driver_pool final : public block_source {
public:
  explicit driver_pool(context& gpu) : gpu_(gpu) {}

  ~driver_pool() override {
    if (pool_ != nullptr && !gpu_.lost()) {
      gpu_.api().cuMemPoolDestroy(pool_);
    }
  }

  CUresult open() {
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.handleTypes = CU_MEM_HANDLE_TYPE_NONE;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = gpu_.handle();
    call_sequence calls;
    calls.run(gpu_.api().cuMemPoolCreate, &pool_, &properties);
    // By default a pool gives up all that is free whenever anyone synchronises.
    cuuint64_t never = std::numeric_limits<cuuint64_t>::max();
    calls.run(gpu_.api().cuMemPoolSetAttribute, pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &never);
    return calls.status;
  }

  CUresult take(CUdeviceptr& address, std::uint64_t size_bytes, CUstream stream) override {
    return gpu_.api().cuMemAllocFromPoolAsync(&address, size_bytes, pool_, stream);
  }

  CUresult give_back(CUdeviceptr address, CUstream stream) override {
    return gpu_.api().cuMemFreeAsync(address, stream);
  }

  void trim_to(std::uint64_t total_bytes) override {
    gpu_.api().cuMemPoolTrimTo(pool_, total_bytes);
  }

  result<std::uint64_t> reserved_bytes() override {
    cuuint64_t reserved = 0;
    const CUresult status =
        gpu_.api().cuMemPoolGetAttribute(pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
    return gpu_.check(status, "measure its pool").map([&] { return std::uint64_t{reserved}; });
  }

private:
  context& gpu_;
  CUmemoryPool pool_ = nullptr;
};

} // namespace

result<std::unique_ptr<block_source>> open_driver_pool(context& gpu) {
  auto pool = std::make_unique<driver_pool>(gpu);
  if (const CUresult status = pool->open(); status != CUDA_SUCCESS) {
    return gpu.failure(status, "create a stream-ordered memory pool");
  }
  return pool;
}

} // namespace gpubridge::gpu::cuda
