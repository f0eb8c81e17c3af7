#include "benchmarks/cuda/cub_baseline.hpp"

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_segmented_reduce.cuh>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#if __has_include(<cub/device/device_transform.cuh>)
#include <cub/device/device_transform.cuh>
#define HAS_DEVICE_TRANSFORM
#else
#include <thrust/execution_policy.h>
#include <thrust/transform.h>
#endif

namespace {

struct widening {
  __host__ __device__ double operator()(float x) const { return x; }
};

struct with_square {
  __host__ __device__ double2 operator()(double x) const { return {x, x * x}; }
};

struct adding_pairs {
  __host__ __device__ double2 operator()(double2 a, double2 b) const {
    return {a.x + b.x, a.y + b.y};
  }
};

struct stretching {
  __host__ __device__ float operator()(float x) const { return 2 * x + 1; }
};

struct row_start {
  __host__ __device__ int operator()(int row) const { return row * cub_row_length; }
};

struct adding {
  __host__ __device__ float operator()(float a, float b) const { return a + b; }
};

template <class T>
T* as(CUdeviceptr address) {
  return reinterpret_cast<T*>(address);
}

const char* failure_of(cudaError_t status) {
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

} // namespace

const char* enqueue_cub_sum(cub_job job) {
  return failure_of(cub::DeviceReduce::Sum(as<void>(job.scratch), job.scratch_bytes,
                                           as<const float>(job.values), as<float>(job.out),
                                           job.count, job.stream));
}

const char* enqueue_cub_variance(cub_job job) {
  return failure_of(cub::DeviceReduce::Reduce(
      as<void>(job.scratch), job.scratch_bytes,
      thrust::make_transform_iterator(as<const float>(job.values), with_square{}),
      as<double2>(job.out), job.count, adding_pairs{}, double2{}, job.stream));
}

const char* enqueue_cub_scan(cub_job job) {
  return failure_of(cub::DeviceScan::InclusiveSum(
      as<void>(job.scratch), job.scratch_bytes,
      thrust::make_transform_iterator(as<const float>(job.values), widening{}), as<double>(job.out),
      job.count, job.stream));
}

const char* enqueue_cub_map(cub_job job) {
  const auto* const values = as<const float>(job.values);
#ifdef HAS_DEVICE_TRANSFORM
  return failure_of(cub::DeviceTransform::Transform(values, as<float>(job.out), job.count,
                                                    stretching{}, job.stream));
#else
  thrust::transform(thrust::cuda::par_nosync.on(job.stream), values, values + job.count,
                    as<float>(job.out), stretching{});
  return failure_of(cudaGetLastError());
#endif
}

const char* enqueue_cub_row_sums(cub_job job) {
  const auto starts =
      thrust::make_transform_iterator(thrust::make_counting_iterator(0), row_start{});
  return failure_of(cub::DeviceSegmentedReduce::Sum(
      as<void>(job.scratch), job.scratch_bytes, as<const float>(job.values), as<float>(job.out),
      job.count / cub_row_length, starts, starts + 1, job.stream));
}

const char* enqueue_cub_sums_by_key(cub_job job) {
  constexpr int key_bits = 10;
  static_assert(cub_key_count <= 1 << key_bits);
  auto* const keys = as<unsigned>(job.sorted);
  auto* const values = as<float>(job.sorted) + job.count;
  auto* const unique = as<unsigned>(job.out) + cub_key_count;
  if (const char* failure = failure_of(cub::DeviceRadixSort::SortPairs(
          as<void>(job.scratch), job.scratch_bytes, as<const unsigned>(job.keys), keys,
          as<const float>(job.values), values, job.count, 0, key_bits, job.stream))) {
    return failure;
  }
  return failure_of(cub::DeviceReduce::ReduceByKey(
      as<void>(job.scratch), job.scratch_bytes, keys, unique, values, as<float>(job.out),
      unique + cub_key_count, adding{}, job.count, job.stream));
}
