// What a checked launch says of shared memory, for code that races and for code that does not.

#include "tests/gpu/cpu/cpu_rig.hpp"

namespace gpubridge::test {
namespace {

constexpr std::string_view racing_kernels = R"(#define KERNEL __global__ void
  KERNEL no_barrier(int* out) { __shared__ int s[64];
    s[threadIdx.x] = threadIdx.x + 1;
    out[threadIdx.x] = s[(threadIdx.x + 32) % 64];
  }
  KERNEL overwritten(int* out) { __shared__ volatile int total;
    if (threadIdx.x == 63) total = 1;
    __syncthreads();
    out[threadIdx.x] = threadIdx.x == 5 ? total : 0;
    if (threadIdx.x == 63) total = 2;
  }
  KERNEL two_writers(int* out) { __shared__ int winner;
    winner = threadIdx.x;
    __syncthreads(); *out = winner;
  }
  KERNEL no_warp_sync(int* out) { __shared__ int s[64];
    s[threadIdx.x] = 1;
    out[threadIdx.x] = s[threadIdx.x ^ 1];
  }
  KERNEL narrow_sync(int* out) { __shared__ int s[64];
    s[threadIdx.x] = 1;
    __syncwarp(threadIdx.x & 16 ? 0xffff0000 : 0xffff);
    out[threadIdx.x] = s[threadIdx.x ^ 16];
  }
  KERNEL early_total(int* out) { __shared__ int total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    atomicAdd(&total, 1);
    __syncwarp(); out[threadIdx.x] = total;
  }
  KERNEL late_zero(int* out) { __shared__ int total;
    if (threadIdx.x == 0) total = 0;
    atomicAdd(&total, 1);
    __syncthreads(); *out = total;
  }
  KERNEL one_byte(int* out) { extern __shared__ int4 wide[];
    if (threadIdx.x == 0) ((char*)wide)[13] = 1;
    if (threadIdx.x == 40) *(int4*)out = wide[0];
  }
  KERNEL generic(int* out) { __shared__ int s[64];
    int* volatile through = s;
    through[threadIdx.x] = 1;
    out[threadIdx.x] = through[63 - threadIdx.x];
  }
  KERNEL only_arrives(int* out) { __shared__ volatile int s;
    if (threadIdx.x < 32) {
      asm volatile("bar.arrive 1, 64;");
      if (threadIdx.x == 0) s = 1;
    } else {
      asm volatile("bar.sync 1, 64;"); *out = s;
    }
  }
  KERNEL beside_rows(int* out) { __shared__ int s[5];
    s[threadIdx.x] = threadIdx.y;
    __syncthreads(); *out = s[*out % 5];
  })";

TEST_CASE("a race is reported with both of its lines") {
  cpu_rig on;
  const auto program = on.load(source{
      .text = std::string(racing_kernels), .name = "race.cu", .options = {.check_bounds = true}});
  const auto out = on.allocate(64 * 4);
  const auto check_race = [&](std::string_view kernel, std::string_view later,
                              std::string_view earlier, extent block = {64}) {
    CAPTURE(kernel);
    auto launch = program.launch(kernel, {}, block, out);
    launch.dynamic_shared_bytes = 16;
    const auto outcome = on.run_apart(std::move(launch));
    check_error(outcome, errc::kernel_fault, later);
    check_error(outcome, errc::kernel_fault, earlier);
  };
  check_race("no_barrier",
             "at race.cu:3: thread (32, 0, 0) of block (0, 0, 0) wrote 4 bytes at the shared",
             "which races with a read by thread (0, 0, 0) at race.cu:4");
  check_race("overwritten", "race.cu:10: thread (63,", "a read by thread (5, 0, 0) at race.cu:9");
  check_race("two_writers", "race.cu:13: thread (1,", "a write by thread (0, 0, 0) at race.cu:13");
  check_race("no_warp_sync", "race.cu:18: thread (0,", "a write by thread (1, 0, 0) at race.cu:17");
  check_race("narrow_sync", "race.cu:23: ", "a write by thread (16, 0, 0) at race.cu:21");
  check_race("early_total", "race.cu:28: thread (32,", "a read by thread (0, 0, 0) at race.cu:29");
  check_race("late_zero", "race.cu:33: thread (1,", "a write by thread (0, 0, 0) at race.cu:32");
  check_race("one_byte", "race.cu:38: thread (40,", "a write by thread (0, 0, 0) at race.cu:37");
  check_race("generic", "race.cu:42: thread (32,", "a read by thread (31, 0, 0) at race.cu:43");
  check_race("only_arrives", "race.cu:50: ", "a write by thread (0, 0, 0) at race.cu:48");
  check_race("beside_rows", "race.cu:54: thread (0, 1, 0)", "by thread (0, 0, 0) at race.cu:54",
             {5, 3});
}

/// Each leaves 1 + 2 + … + 64 in `out[blockIdx.x]`, from a block of 64.
constexpr std::string_view orderly_kernels = R"(
  #include <cub/block/block_radix_sort.cuh>
  #include <cub/block/block_scan.cuh>
  #include <cuda/atomic>
  #define KERNEL __global__ void
  #define OWN int(threadIdx.x + 1)
  KERNEL tree(int* out) { __shared__ int s[64];
    const int t = threadIdx.x;
    s[t] = OWN;
    __syncthreads();
    if (t >= 32) return;
    for (int d = 32; d > 0; d /= 2) { if (t < d) s[t] += s[t + d]; __syncwarp(); }
    if (t == 0) out[blockIdx.x] = s[0];
  }
  KERNEL both_arms(int* out) { __shared__ int s[64], total;
    total = 0;
    s[threadIdx.x] = OWN;
    int seen;
    if (threadIdx.x % 2) { asm volatile("bar.warp.sync -1; // odd"); seen = s[threadIdx.x - 1]; }
    else { __shfl_sync(~0u, 0, 0); seen = s[threadIdx.x + 1]; }
    __syncthreads();
    atomicAdd(&total, seen);
    __syncthreads();
    out[blockIdx.x] = total;
  }
  KERNEL bytes(int* out) { __shared__ unsigned char s[64]; __shared__ int count;
    s[threadIdx.x] = OWN;
    count = 64;
    const int n = *(volatile int*)&count;
    __syncthreads();
    int sum = 0;
    for (int i = 0; i < n; ++i) sum += s[i];
    out[blockIdx.x] = sum;
  }
  KERNEL swapping(int* out) { __shared__ int total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    for (int old = total, seen; (seen = atomicCAS(&total, old, old + OWN)) != old;) old = seen;
    __syncthreads();
    out[blockIdx.x] = total;
  }
  KERNEL locking(int* out) { __shared__ int lock, total;
    if (threadIdx.x == 0) lock = total = 0;
    __syncthreads();
    while (atomicCAS(&lock, 0, 1) != 0) {}
    __threadfence_block();
    out[blockIdx.x] = total += OWN;
    __threadfence_block();
    atomicExch(&lock, 0);
    if (__syncthreads_or(0) == 0) out[blockIdx.x] = total;
  }
  KERNEL flagging(int* out) { __shared__ int s[32]; __shared__ volatile int ready;
    if (threadIdx.x == 0) ready = 0;
    __syncthreads();
    if (threadIdx.x >= 32) {
      s[threadIdx.x - 32] = 2 * OWN - 32;
      __syncwarp();
      __threadfence_block();
      if (threadIdx.x == 32) ready = 1;
    } else if (threadIdx.x == 0) {
      while (!ready) {}
      __threadfence_block();
      int sum = 0;
      for (int each : s) sum += each;
      out[blockIdx.x] = sum;
    }
  }
  KERNEL last_one(int* out) { __shared__ int s[64], count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    s[threadIdx.x] = OWN;
    if (cuda::atomic_ref<int, cuda::thread_scope_block>(count).fetch_add(1) < 63) return;
    int sum = 0;
    for (int each : s) sum += each;
    out[blockIdx.x] = sum;
  }
  KERNEL handing(int* out) { __shared__ volatile int slot;
    int sum = 0;
    for (int i = 1; i <= 64; ++i) {
      if (threadIdx.x == 40) slot = i;
      if (threadIdx.x >= 32) asm volatile("bar.arrive 1, 64; bar.sync 2, 64;");
      else { asm volatile("bar.sync 1, 64;"); sum += slot; asm volatile("bar.arrive 2, 64;"); }
    }
    if (threadIdx.x == 0) out[blockIdx.x] = sum;
  }
  KERNEL sorting(int* out) {
    using sort = cub::BlockRadixSort<int, 64, 1>;
    using scan = cub::BlockScan<int, 64>;
    __shared__ union { sort::TempStorage keys; scan::TempStorage sums; } room;
    int key[] = {OWN * 37 % 64 + 1};
    sort(room.keys).Sort(key, 0, 8);
    __syncthreads();
    scan(room.sums).InclusiveSum(key[0], key[0]);
    if (threadIdx.x == 63) out[blockIdx.x] = key[0];
  })";

TEST_CASE("threads that synchronise in any way have no race") {
  cpu_rig on;
  const auto program =
      on.load(source{.text = std::string(orderly_kernels), .options = {.check_bounds = true}});
  for (const std::string_view kernel : {"tree", "both_arms", "bytes", "swapping", "locking",
                                        "flagging", "last_one", "handing", "sorting"}) {
    CAPTURE(kernel);
    // One host thread's later blocks find the memory of its earlier ones.
    const unsigned blocks = kernel == "locking" ? 1 : 5;
    const auto out = on.allocate(blocks * 4);
    must(on.run_apart(program.launch(kernel, {blocks}, {64}, out)));
    check_same(on.download(out), words(blocks, 64 * 65 / 2));
  }
}

} // namespace
} // namespace gpubridge::test
