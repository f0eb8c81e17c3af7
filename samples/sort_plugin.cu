// A plugin that sorts a buffer in place: with CUB on a GPU, and with std::sort on the CPU device.
//
//   nvcc -std=c++20 -O2 --shared -Xcompiler=-fPIC -o sort_plugin.so sort_plugin.cu
//   gpubridge node --plugin sort_plugin.so
//
// Any client can then say queue.call("sort", keys).

#include <algorithm>

#include <cub/device/device_radix_sort.cuh>

#include <gpubridge/native_function.hpp>

namespace gb = gpubridge;

namespace {

template <class Key>
gb::result<void> sort_on_cpu(void* /*stream*/, std::span<Key> keys) {
  std::sort(keys.begin(), keys.end());
  return {};
}

/// It only enqueues. The scratch memory is allocated and freed in the stream's order too.
template <class Key>
cudaError_t enqueue_sort(cudaStream_t stream, std::span<Key> keys) {
  cub::DoubleBuffer<Key> both(keys.data(), nullptr);
  std::size_t work_bytes = 0;
  const auto sort = [&](void* work) {
    return cub::DeviceRadixSort::SortKeys(work, work_bytes, both, keys.size(), 0, 8 * sizeof(Key),
                                          stream);
  };
  if (const auto status = sort(nullptr); status != cudaSuccess) { // Asks for `work_bytes`.
    return status;
  }
  Key* scratch = nullptr;
  if (const auto status = cudaMallocAsync(&scratch, keys.size_bytes() + work_bytes, stream);
      status != cudaSuccess) {
    return status;
  }
  both = {keys.data(), scratch};
  auto status = sort(scratch + keys.size());
  if (status == cudaSuccess && both.Current() != keys.data()) {
    status =
        cudaMemcpyAsync(keys.data(), scratch, keys.size_bytes(), cudaMemcpyDeviceToDevice, stream);
  }
  const auto freed = cudaFreeAsync(scratch, stream);
  return status != cudaSuccess ? status : freed;
}

template <class Key>
gb::result<void> sort_on_gpu(void* stream, std::span<Key> keys) {
  const auto status =
      keys.empty() ? cudaSuccess : enqueue_sort(static_cast<cudaStream_t>(stream), keys);
  if (status != cudaSuccess) {
    cudaGetLastError(); // Or CUB would find this error again in the next call.
    return gb::fail(status == cudaErrorMemoryAllocation ? gb::errc::out_of_memory
                                                        : gb::errc::internal,
                    std::string("cannot sort: ") + cudaGetErrorString(status));
  }
  return {};
}

} // namespace

GPUBRIDGE_PLUGIN({"sort", gb::device_kind::cuda, sort_on_gpu<std::int32_t>},
                 {"sort", gb::device_kind::cuda, sort_on_gpu<std::uint64_t>},
                 {"sort", gb::device_kind::cpu, sort_on_cpu<std::int32_t>},
                 {"sort", gb::device_kind::cpu, sort_on_cpu<std::uint64_t>});
