// The sizes of the stack, the heap and printf's buffer.

#include <array>

#include "tests/gpu/conformance/own_process.hpp"
#include "tests/gpu/cuda/stand_in_rig.hpp"

namespace gpubridge::test {
namespace {

using sizes = std::array<std::size_t, 3>;

rig::opener opener_with(const gpu::cuda::device_options& options) {
  return [=](gpu::loss_handler on_loss) {
    return gpu::cuda::open_device(0, std::move(on_loss), options);
  };
}

sizes limits_of(rig& on) {
  const auto& api = *must(gpu::cuda::load_driver());
  sizes found{};
  const auto read = [&](void*) {
    api.cuCtxGetLimit(&found.at(0), CU_LIMIT_STACK_SIZE);
    api.cuCtxGetLimit(&found.at(1), CU_LIMIT_MALLOC_HEAP_SIZE);
    api.cuCtxGetLimit(&found.at(2), CU_LIMIT_PRINTF_FIFO_SIZE);
    return result<void>();
  };
  must(on.run({gpu::native_operation{read, {}}}));
  return found;
}

TEST_CASE("a GPU gets the sizes that are given, and keeps the others") {
  if (ran_in_own_process()) {
    return;
  }
  rig plain(open_first);
  CHECK(calls("cuCtxSetLimit") == 0);
  const gpu::cuda::device_options chosen{
      .stack_bytes = 4096, .heap_bytes = 32 * mib, .printf_bytes = 2 * mib};
  rig on(opener_with(chosen));
  CHECK(limits_of(on) == sizes{4096, 32 * mib, 2 * mib});

  const auto program = on.load("__global__ void take(void** block) { *block = malloc(8); }");
  must(on.run({program.launch("take", {}, {}, on.allocate(8))}));
  CHECK(opener_with(chosen)({}).has_value());
  check_error(opener_with({.heap_bytes = 64 * mib})({}), errc::no_device,
              "cannot set gpu_heap_bytes to 67108864: CUDA_ERROR_INVALID_VALUE");
}

TEST_CASE("a size that the GPU cannot give is refused by its name") {
  if (ran_in_own_process()) {
    return;
  }
  check_error(opener_with({.stack_bytes = mib})({}), errc::no_device,
              "cannot set gpu_stack_bytes to 1048576: the driver allows 524288");
  check_error(opener_with({.printf_bytes = 4096 * mib})({}), errc::no_device,
              "gpu_printf_bytes to 4294967296: CUDA_ERROR_OUT_OF_MEMORY");
  CHECK(live_objects() == 0);
}

TEST_CASE("the fault of a recursion names the setting for the stack") {
  if (ran_in_own_process()) {
    return;
  }
  rig on(open_first);
  const auto program = on.load(R"(
    __device__ __noinline__ int fib(int n) { return n < 2 ? n : fib(n - 1) * fib(n - 2) + 1; }
    __global__ void deep(int* x) { *x = fib(*x); })");
  check_error(on.run({program.launch("deep", {}, {}, on.upload({1'000'000}))}), errc::kernel_fault,
              "running deep; a stack that is unbounded may need a larger gpu_stack_bytes");
}

} // namespace
} // namespace gpubridge::test
