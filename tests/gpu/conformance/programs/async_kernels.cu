#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cuda/barrier>
#include <cuda/pipeline>
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline.h>

#pragma nv_diag_suppress static_var_with_dynamic_init

namespace cg = cooperative_groups;

// The first four kernels give each of 96 threads the sum of the words at the mirrored place in five
// tiles.
constexpr int threads = 96;
constexpr int tiles = 5;

extern "C" __global__ void with_primitives(unsigned* out, const unsigned* in) {
  __shared__ unsigned held[tiles][threads];
  for (int i = 0; i < tiles; ++i) {
    __pipeline_memcpy_async(&held[i][threadIdx.x], in + i * threads + threadIdx.x, 4);
    __pipeline_commit();
  }
  __pipeline_wait_prior(0);
  __syncthreads();
  for (int i = 0; i < tiles; ++i) {
    out[threadIdx.x] += held[i][threads - 1 - threadIdx.x];
  }
}

extern "C" __global__ void with_groups(unsigned* out, const unsigned* in) {
  __shared__ alignas(16) unsigned held[threads];
  const auto block = cg::this_thread_block();
  for (int i = 0; i < tiles; ++i) {
    cg::memcpy_async(block, held, in + i * threads, sizeof held);
    cg::wait(block);
    out[threadIdx.x] += held[threads - 1 - threadIdx.x];
    block.sync();
  }
}

extern "C" __global__ void with_barrier(unsigned* out, const unsigned* in) {
  __shared__ alignas(16) unsigned held[threads];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  const auto block = cg::this_thread_block();
  if (threadIdx.x == 0) {
    init(&barrier, threads);
  }
  block.sync();
  for (int i = 0; i < tiles; ++i) {
    cuda::memcpy_async(block, held, in + i * threads, cuda::aligned_size_t<16>(sizeof held),
                       barrier);
    barrier.arrive_and_wait();
    out[threadIdx.x] += held[threads - 1 - threadIdx.x];
    barrier.wait(barrier.arrive());
  }
}

// The last warp produces, and the others consume for it too.
extern "C" __global__ void with_pipeline(unsigned* out, const unsigned* in) {
  __shared__ unsigned held[2][threads];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  const bool produces = threadIdx.x >= 64;
  auto pipeline =
      cuda::make_pipeline(cg::this_thread_block(), &state,
                          produces ? cuda::pipeline_role::producer : cuda::pipeline_role::consumer);
  for (int i = 0; i < tiles; ++i) {
    if (produces) {
      pipeline.producer_acquire();
      const int first = threadIdx.x % 32 * 3;
      cuda::memcpy_async(&held[i % 2][first], in + i * threads + first, 12, pipeline);
      pipeline.producer_commit();
    } else {
      pipeline.consumer_wait();
      for (int j = threadIdx.x; j < threads; j += 64) {
        out[j] += held[i % 2][threads - 1 - j];
      }
      pipeline.consumer_release();
    }
  }
}

// Thread `i` takes part in `i % 4 + 1` phases. After each but its last, it adds how many did.
extern "C" __global__ void dropping_out(unsigned* out) {
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  __shared__ unsigned present[4];
  if (threadIdx.x == 0) {
    init(&barrier, threads);
    present[0] = present[1] = present[2] = present[3] = 0;
  }
  __syncthreads();
  for (int phase = 0;; ++phase) {
    atomicAdd(present + phase, 1);
    if (phase == threadIdx.x % 4) {
      barrier.arrive_and_drop();
      return;
    }
    (void)barrier.arrive();
    barrier.wait_parity(phase % 2);
    out[threadIdx.x] += present[phase];
  }
}

#if __CUDA_ARCH__ >= 800
// Thread `i` copies `i % (Size + 1)` bytes over ones, or with a predicate, all bytes if `i` is
// even.
template <int Size, bool ByPredicate>
__device__ void copy_part(char* out, const char* in) {
  __shared__ alignas(16) char held[threads * Size];
  const unsigned at = threadIdx.x * Size;
  memset(held + at, 0xff, Size);
  const unsigned to = __cvta_generic_to_shared(held + at);
  if (ByPredicate) {
    asm volatile("{ .reg .pred p; .reg .b64 policy; setp.ne.u32 p, %3, 0;"
                 "createpolicy.fractional.L2::evict_last.b64 policy;"
                 "cp.async.ca.shared.global.L2::cache_hint [%0], [%1], %2, p, policy; }" ::"r"(to),
                 "l"(in + at), "n"(Size), "r"(threadIdx.x % 2)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(in + at), "n"(Size),
                 "r"(threadIdx.x % (Size + 1))
                 : "memory");
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  memcpy(out + at, held + at, Size);
}

extern "C" __global__ void copy_part_of_4(char* out, const char* in) {
  copy_part<4, false>(out, in);
}

extern "C" __global__ void copy_part_of_16(char* out, const char* in) {
  copy_part<16, false>(out, in);
}

extern "C" __global__ void copy_or_clear_8(char* out, const char* in) {
  copy_part<8, true>(out, in);
}

// One thread takes a barrier of 7 through a phase.
extern "C" __global__ void count_arrivals(unsigned* out) {
  __shared__ __mbarrier_t barrier;
  const unsigned address = __cvta_generic_to_shared(&barrier);
  __mbarrier_init(&barrier, 7);
  __mbarrier_token_t token;
  for (int i = 0; i < 2; ++i) {
    asm volatile("mbarrier.arrive.noComplete.shared.b64 %0, [%1], 2;" : "=l"(token) : "r"(address));
    out[i] = __mbarrier_token_pending_count(token);
  }
  __pipeline_arrive_on(&barrier);
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address));
  __mbarrier_arrive(&barrier);
  out[2] = __mbarrier_test_wait(&barrier, token);
  __mbarrier_arrive(&barrier);
  while (!__mbarrier_test_wait(&barrier, token)) {
  }
  out[3] = 1;
  __mbarrier_inval(&barrier);
}
#endif
