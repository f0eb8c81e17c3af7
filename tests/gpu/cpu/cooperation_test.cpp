// Threads that work together: what the device does when some of them do not take part.

#include <fmt/core.h>

#include "tests/gpu/cpu/cpu_rig.hpp"
#include "tests/support/sanitizer.hpp"

namespace gpubridge::test {
namespace {

using u32 = std::uint32_t;

constexpr std::string_view grid_kernels = R"(
  #include <cooperative_groups.h>
  extern "C" __global__ void meet(unsigned* total, unsigned* seen, unsigned leaver, int turns) {
    const auto grid = cooperative_groups::this_grid();
    for (int turn = 0; turn != turns; ++turn) {
      if (turn == 2 && blockIdx.x == leaver) return;
      if (threadIdx.x == 0) atomicAdd(total, 1);
      grid.sync();
      if (threadIdx.x == 0) seen[blockIdx.x] += *(volatile unsigned*)total;
      grid.sync();
    }
  })";

struct grid_rig : cpu_rig {
  using cpu_rig::cpu_rig;

  gpu::launch_operation meet(u32 blocks, int turns, u32 leaver = ~0U) {
    total = allocate(4);
    seen = allocate(blocks * 4);
    return program.launch("meet", {blocks}, {40}, total, seen, leaver, turns);
  }

  program_on_device program = load(grid_kernels);
  memory_ptr total;
  memory_ptr seen;
};

TEST_CASE("a grid synchronises up to its limit of blocks, on any number of threads") {
  for (const unsigned threads : {1, 3}) {
    grid_rig on({.threads = threads});
    for (const u32 blocks : {1, 4096}) {
      must(on.run({on.meet(blocks, 3)}));
      check_same(on.download(on.seen), words(blocks, blocks * (1 + 2 + 3)));
    }
  }
}

TEST_CASE_FIXTURE(grid_rig, "a grid that cannot be resident is refused") {
  check_error(run_apart(meet(4097, 1)), errc::invalid_launch,
              "synchronises its grid, with 4097 blocks: the CPU device runs at most 4096");
  auto large = program.launch("meet", {4096}, {1024}, total, seen, 0U, 1);
  large.dynamic_shared_bytes = 227 * 1024;
  check_error(run_apart(large), errc::invalid_launch,
              "bytes of registers, shared and local memory");
}

TEST_CASE_FIXTURE(grid_rig, "a block that exits before the grid's barrier fails the launch") {
  check_error(run_apart(meet(9, 5, 6)), errc::kernel_fault,
              "waits at the grid's barrier for block 6, which has exited");
}

// It downloads a total while a kernel adds to it, which ThreadSanitizer calls a race.
TEST_CASE_FIXTURE(grid_rig, "an endless grid holds up no other, and can be cancelled" *
                                doctest::skip(is_thread_sanitized)) {
  const auto stream = device().open_stream();
  auto endless = submit(*stream, {meet(50, -1)});
  while (download(total)[0] < 200) {
    REQUIRE_FALSE(endless.arrived());
  }
  const auto kept = std::pair(total, seen);
  must(run({meet(7, 2)}));
  check_same(download(seen), words(7, 21));
  stream->cancel({errc::cancelled, "enough"});
  check_error(endless.get(), errc::cancelled, "enough");
}

constexpr std::string_view warp_kernels = R"(
  extern "C" __global__ void total(unsigned* out, unsigned count) {
    const unsigned mask = __ballot_sync(~0U, threadIdx.x < count);
    if (threadIdx.x >= count) return;
    unsigned sum = threadIdx.x + 1;
    for (int distance = 1; distance < 32; distance *= 2) sum += __shfl_down_sync(mask, sum, distance);
    out[threadIdx.x] = sum;
  }
  extern "C" __global__ void broadcast(unsigned* out, int source) {
    out[threadIdx.x] = __shfl_sync(~0U, threadIdx.x + 100, source);
  }
  extern "C" __global__ void transpose(unsigned* out) {
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(out[threadIdx.x]));
  }
  extern "C" __global__ void fetch(unsigned* out, unsigned read_bytes) {
    __shared__ uint4 held;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;"
        :: "r"((unsigned)__cvta_generic_to_shared(&held)), "l"(out), "r"(read_bytes) : "memory");
    *out = held.y + held.z;
  }
  extern "C" __global__ void unrolled(unsigned* out) {
    unsigned sum = 0;
    #pragma unroll
    for (int i = 0; i < 96; ++i) sum += __shfl_xor_sync(~0U, threadIdx.x + i / 32, i % 32);
    out[threadIdx.x] = sum;
  })";

TEST_CASE("a shuffle from an absent lane gives 0") {
  cpu_rig on;
  const auto program = on.load(warp_kernels);
  const auto out = on.allocate(32 * 4);
  for (const u32 threads : {11, 32}) {
    must(on.run({program.launch("total", {}, {threads}, out, 11U)}));
    CHECK(on.download(out)[0] == 66);
  }
  for (const int source : {19, 20}) {
    must(on.run({program.launch("broadcast", {}, {20}, out, source)}));
    CHECK(on.download(out)[3] == (source < 20 ? 119 : 0));
  }
  must(on.run({program.launch("unrolled", {}, {5}, out)}));
  CHECK(on.download(out)[2] == 10 + 15 + 20);
  check_error(on.run_apart(program.launch("transpose", {}, {20}, out)), errc::kernel_fault,
              "ran a matrix instruction with 20 of the 32 threads");
}

TEST_CASE("a check reports a shuffle from an absent lane, and holds cp.async to what it reads") {
  cpu_rig on;
  const auto program = on.load(source{
      .text = std::string(warp_kernels), .name = "warp.cu", .options = {.check_bounds = true}});
  const auto out = on.allocate(32 * 4);
  must(on.run({program.launch("total", {}, {32}, out, 32U)}));
  CHECK(on.download(out)[0] == 32 * 33 / 2);
  const auto check_fault = [&](gpu::launch_operation launch, std::string_view text) {
    check_error(on.run_apart(std::move(launch)), errc::kernel_fault, text);
  };
  check_fault(
      program.launch("total", {}, {32}, out, 11U),
      "warp.cu:6: thread (10, 0, 0) of block (0, 0, 0) shuffled from lane 11, which is absent");
  check_fault(program.launch("broadcast", {}, {20}, out, 20),
              "warp.cu:10: thread (0, 0, 0) of block (0, 0, 0) shuffled from lane 20");

  const auto pair = on.upload({1, 2});
  must(on.run({program.launch("fetch", {}, {}, pair, 8U)}));
  CHECK(on.download(pair)[0] == 2);
  check_fault(program.launch("fetch", {}, {}, pair, 9U), "0 bytes past the end of argument 1");
}

TEST_CASE("operands that do not fit a matrix, copy or video instruction are an error") {
  for (const std::string_view statement :
       {"mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {r, r}, {r}, {r}, {r, r}",
        "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {r}, [r]",
        "wmma.load.a.sync.aligned.row.m16n16k16.f16 {}, [r]",
        "cp.async.ca.shared.global [r], [r], 12", "mbarrier.pending_count.b64 7, r",
        "vadd.u32.u32.u32 r, r.h2, r", "vadd4.u32.u32.u32 r, r.b10, r, r"}) {
    CAPTURE(statement);
    check_error(translate_ptx(fmt::format(".entry k() {{ .reg .b32 r; {}; }}", statement), {"k"}),
                errc::compile_failed, "the operands do not fit");
  }
}

} // namespace
} // namespace gpubridge::test
