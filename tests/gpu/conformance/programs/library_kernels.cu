#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/warp/warp_merge_sort.cuh>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>
#include <cuda/atomic>
#include <curand_kernel.h>

#define KERNEL extern "C" __global__ void

namespace cg = cooperative_groups;

constexpr int threads = 128;

KERNEL cub_reduce(const unsigned* in, unsigned* out, int valid) {
  const unsigned sum = cub::BlockReduce<unsigned, threads>().Sum(in[threadIdx.x], valid);
  if (threadIdx.x == 0) {
    *out = sum;
  }
}

KERNEL cub_scan(unsigned* values) {
  cub::BlockScan<unsigned, threads>().InclusiveSum(values[threadIdx.x], values[threadIdx.x]);
}

KERNEL cub_sort(unsigned* values) {
  unsigned keys[] = {values[2 * threadIdx.x], values[2 * threadIdx.x + 1]};
  cub::BlockRadixSort<unsigned, threads, 2>().Sort(keys);
  values[2 * threadIdx.x] = keys[0];
  values[2 * threadIdx.x + 1] = keys[1];
}

/// In logical warps of `Lanes` threads. CUB takes another way where that is no power of two.
template <int Lanes>
__device__ void reduce_and_scan(unsigned* out, unsigned own) {
  __shared__ typename cub::WarpReduce<unsigned, Lanes>::TempStorage for_sum[32];
  __shared__ typename cub::WarpScan<unsigned, Lanes>::TempStorage for_scan[32];
  const unsigned group = threadIdx.x / Lanes;
  const unsigned sum = cub::WarpReduce<unsigned, Lanes>(for_sum[group]).Sum(own);
  cub::WarpScan<unsigned, Lanes>(for_scan[group]).InclusiveSum(own, own);
  out[threadIdx.x] = threadIdx.x % Lanes == 0 ? sum : own;
}

KERNEL cub_warps(unsigned* out, const unsigned* in, int lanes) {
  if (lanes == 32) {
    reduce_and_scan<32>(out, in[threadIdx.x]);
  } else if (lanes == 8) {
    reduce_and_scan<8>(out, in[threadIdx.x]);
  } else {
    reduce_and_scan<7>(out, in[threadIdx.x]);
  }
}

KERNEL cub_warp_sort(unsigned* out, const unsigned* in) {
  using sorter = cub::WarpMergeSort<unsigned, 1, 16>;
  __shared__ sorter::TempStorage storage[threads / 16];
  unsigned keys[] = {in[threadIdx.x]};
  sorter(storage[threadIdx.x / 16]).Sort(keys, [](unsigned a, unsigned b) { return a < b; });
  out[threadIdx.x] = keys[0];
}

KERNEL group_sums(unsigned* out) {
  __shared__ unsigned of_tiles[threads / 8];
  const auto block = cg::this_thread_block();
  const auto tile = cg::tiled_partition<8>(block);
  const unsigned own = cg::this_grid().thread_rank();
  of_tiles[tile.meta_group_rank()] = cg::reduce(tile, own, cg::plus<unsigned>());
  block.sync();
  out[own] = of_tiles[own % 16];
  if (own % 4 == 0) {
    const auto active = cg::coalesced_threads();
    out[own] += 10000 * cg::reduce(active, 1U, cg::plus<unsigned>());
  }
}

KERNEL scan_partitions(unsigned* out) {
  const auto tile = cg::tiled_partition<32>(cg::this_thread_block());
  const auto part = cg::labeled_partition(tile, threadIdx.x % 3);
  out[threadIdx.x] = cg::inclusive_scan(part, 1U) * 1000 + part.shfl(threadIdx.x, 1);
}

KERNEL sum_across_warps(unsigned* out) {
  __shared__ cg::block_tile_memory<threads> scratch;
  const auto tile = cg::tiled_partition<64>(cg::this_thread_block(scratch));
  out[threadIdx.x] = cg::reduce(tile, threadIdx.x, cg::plus<unsigned>());
}

KERNEL standard_atomics(unsigned* out) {
  cuda::atomic_ref<unsigned, cuda::thread_scope_device> total(*out);
  unsigned seen = total.load(cuda::memory_order_acquire);
  while (!total.compare_exchange_weak(seen, seen + 3)) {
  }
}

KERNEL wait_in_turn(unsigned* out) {
  __shared__ cuda::atomic<unsigned, cuda::thread_scope_block> serving;
  __shared__ unsigned hash;
  serving.store(0);
  hash = 0;
  __syncthreads();
  while (serving.load(cuda::memory_order_acquire) != threadIdx.x) {
  }
  out[threadIdx.x] = hash = hash * 31 + threadIdx.x;
  serving.fetch_add(1, cuda::memory_order_release);
}

KERNEL change_each_width(unsigned* out) {
  using cuda::atomic_ref;
#if CCCL_MAJOR_VERSION >= 3
  atomic_ref<unsigned char>(reinterpret_cast<unsigned char*>(out)[threadIdx.x % 4]).fetch_add(1);
#else // That of CUDA 12.6 does not compile for less than a word.
  atomic_ref<unsigned>(out[0]).fetch_add(1U << threadIdx.x % 4 * 8);
#endif
  atomic_ref<int>(reinterpret_cast<int*>(out)[1]).fetch_min(-int(threadIdx.x));
  atomic_ref<unsigned long long>(reinterpret_cast<unsigned long long*>(out)[1]).fetch_add(1U << 31);
  atomic_ref<float>(reinterpret_cast<float*>(out)[4]).fetch_add(0.5F);
}

constexpr int draws = 8;

template <class State>
__device__ void draw(unsigned* out, State& state) {
  for (int i = 0; i < draws; ++i) {
    out[threadIdx.x * draws + i] = curand(&state);
  }
}

/// Each thread skips to its own part of one sequence.
KERNEL draw_xorwow(unsigned* out, unsigned* first_state) {
  curandStateXORWOW state;
  curand_init(7, 1, threadIdx.x * draws, &state);
  if (threadIdx.x == 0) {
    memcpy(first_state, state.v, sizeof state.v);
    first_state[5] = state.d;
  }
  draw(out, state);
}

KERNEL draw_mrg(unsigned* out, unsigned* first_state) {
  curandStateMRG32k3a state;
  curand_init(7, 1, threadIdx.x * draws, &state);
  for (int i = 0; i < 3 && threadIdx.x == 0; ++i) {
    first_state[i] = state.s1[i];
    first_state[3 + i] = state.s2[i];
  }
  draw(out, state);
}

KERNEL draw_philox(unsigned* out, unsigned long long seed) {
  curandStatePhilox4_32_10 state;
  curand_init(seed, threadIdx.x, 0, &state);
  draw(out, state);
}

KERNEL draw_sobol(unsigned* out, unsigned* directions) {
  curandStateSobol32 state;
  curand_init(directions, threadIdx.x * draws, &state);
  draw(out, state);
}

KERNEL draw_normal(float2* out, unsigned long long seed) {
  curandStatePhilox4_32_10 state;
  curand_init(seed, threadIdx.x, 0, &state);
  out[threadIdx.x] = curand_normal2(&state);
}
