// Instructions that need a suffixed target, on devices whose target has no suffix.

#include "os/text.hpp"
#include "tests/gpu/compiler/expectations.hpp"

namespace gpubridge::test {
namespace {

std::string kernel_with(const std::string& instruction) {
  return "__global__ void k() { asm volatile(\"" + instruction + ";\"); }";
}

const std::string hopper_kernel = kernel_with("wgmma.fence.sync.aligned");

void check_specific(const source& code, const compile_target& target) {
  const auto built = must(try_compile(code, target));
  CHECK(built->target.architecture == target.architecture);
  CHECK(holds(built->ptx, ".target " + target.architecture + "a"));
  CHECK(kernel_named(*built, "k").metadata.required_registers > 0);
}

TEST_CASE("a source gets its GPU's own instructions if it needs them") {
  check_specific({hopper_kernel}, sm_90);
  check_specific({R"(
    __global__ void k(int* x) {
    #ifdef __CUDA_ARCH_FEAT_SM90_ALL
      *x = 1;
    #endif
    })"},
                 sm_90);
  CHECK_FALSE(holds(compile("__global__ void k() {}", sm_90)->ptx, "sm_90a"));
  check_error(try_compile({hopper_kernel}, sm_75), errc::compile_failed,
              "not supported on .target");
}

TEST_CASE("PTX gets its GPU's own instructions, whether or not its target says so") {
  auto ptx = compile(hopper_kernel, {"sm_90a"})->ptx;
  check_specific({ptx, "k.ptx", language::ptx}, sm_90);
  replace_all(ptx, "sm_90a", "sm_90");
  check_specific({ptx, "k.ptx", language::ptx}, sm_90);
}

TEST_CASE("linked files get their GPU's own instructions") {
  source code{"__device__ void fence(); __global__ void k() { fence(); }"};
  code.linked.push_back(
      {R"(__device__ void fence() { asm volatile("wgmma.fence.sync.aligned;"); })", "fence.cu"});
  check_specific(code, sm_90);
}

TEST_CASE("later GPUs get their own instructions too") {
  if (const auto plain = try_compile({"__global__ void k() {}"}, {"sm_120"}); !plain) {
    check_error(plain, errc::invalid_argument, "is not an architecture that NVRTC");
    return;
  }
  const auto blackwell_kernel = kernel_with("tcgen05.fence::before_thread_sync");
  check_specific({blackwell_kernel}, {"sm_100"});
  check_specific(
      {kernel_with("{ .reg .b16 a; .reg .f32 b; cvt.rn.satfinite.e2m3x2.f32 a, b, b; } exit")},
      {"sm_120"});
  check_error(try_compile({blackwell_kernel}, sm_90), errc::compile_failed, "tcgen05");
  if (const auto family = try_compile({blackwell_kernel}, {"sm_100f"})) {
    CHECK(try_compile({(*family)->ptx, "k.ptx", language::ptx}, {"sm_103"}).has_value());
  }
}

} // namespace
} // namespace gpubridge::test
