#include <fmt/core.h>

#include "tests/gpu/compiler/expectations.hpp"
#include "tests/gpu/compiler/toolkit.hpp"

namespace gpubridge::test {
namespace {

const std::string varied_kernels = std::string(register_hog) + R"(
  __constant__ float weights[64];
  __device__ __noinline__ void count(int* x) { atomicAdd(x, 1); }
  __device__ __noinline__ void count_twice(int* x) { count(x); count(x + 1); }
  __device__ __noinline__ float pick(const float* x, int i) {
    float local[48];
    for (int j = 0; j < 48; ++j) local[j] = x[j];
    return local[i];
  }
  __device__ __noinline__ float swap(float x) {
    __shared__ float tile[33];
    tile[threadIdx.x] = x;
    __syncthreads();
    return tile[threadIdx.x ^ 1];
  }
  struct large { char bytes[3000]; };

  __global__ void empty() {}
  __global__ void saxpy(float a, const float* x, float* y) { y[threadIdx.x] += a * x[threadIdx.x]; }
  __global__ void tiled(float* x) {
    __shared__ float tile[11000];
    tile[threadIdx.x] = *x;
    __syncthreads();
    *x = tile[threadIdx.y];
  }
  __global__ void shares_in_call(float* x) { *x = swap(*x); }
  __global__ void dynamic(float* x) { extern __shared__ float rest[]; *x = rest[threadIdx.x]; }
  __global__ void atomic_in_call(int* x) { count_twice(x); }
  __global__ void stack(float* x, int i) { *x = pick(x, i); }
  __global__ void hungry(float* x) { hog<150>(x); }
  __global__ void __launch_bounds__(1024) spilling(float* x) { hog<90>(x); }
  __global__ void __launch_bounds__(192) bounded(float* x) { *x = weights[threadIdx.x]; }
  __global__ void trigonometry(double* x) { *x = sin(*x) + tgamma(x[1]); }
  __global__ void printing(int a, double b) { printf("atom.add %d %f", a, b); }
  __global__ void shuffling(int* x) { *x = __shfl_xor_sync(~0U, *x, 1); }
  __global__ void by_value(large all, char* x) { *x = all.bytes[threadIdx.x]; }
)";

/// The number that stands before `unit` in `text`, or 0.
std::uint32_t number_before(const std::string& text, const std::string& unit) {
  const auto end = text.find(' ' + unit);
  return end == std::string::npos ? 0 : std::stoi(text.substr(text.rfind(' ', end - 1)));
}

/// The two lines in which ptxas reports on a kernel.
std::string report_on(const std::string& symbol, const std::string& report) {
  const auto start = report.find("Function properties for " + symbol + '\n');
  REQUIRE(start != std::string::npos);
  return report.substr(start, report.find('\n', report.find("Used ", start)) - start);
}

TEST_CASE("metadata equals what ptxas reports") {
  const auto ptxas = toolkit_program("ptxas");
  if (ptxas.empty()) {
    return;
  }
  std::vector<compile_target> targets{sm_75, sm_90};
  if (holds(output_of({ptxas, "--help"}), "'sm_120'")) {
    targets.insert(targets.end(), {{"sm_100"}, {"sm_120"}});
  }
  const scratch_dir scratch;
  for (const auto& target : targets) {
    const auto code = compile(varied_kernels, target);
    const auto report = output_of({ptxas, "-v", "-arch", target.architecture, "-o",
                                   scratch.path() / "a.cubin", scratch.write("a.ptx", code->ptx)});
    REQUIRE(code->kernels.size() == 14);
    for (const auto& kernel : code->kernels) {
      const auto lines = report_on(kernel.symbol, report);
      const auto& metadata = kernel.metadata;
      INFO(target.architecture, ": ", lines);
      CHECK(metadata.required_registers == number_before(lines, "registers"));
      CHECK(metadata.required_shared_memory == number_before(lines, "bytes smem"));
      CHECK(metadata.extended.spill_store_bytes == number_before(lines, "bytes spill stores"));
      CHECK(metadata.extended.spill_load_bytes == number_before(lines, "bytes spill loads"));
      CHECK(metadata.extended.stack_bytes == std::max(number_before(lines, "bytes stack frame"),
                                                      number_before(lines, "bytes cumulative")));
    }
  }
}

TEST_CASE("metadata covers a kernel and what it calls, not the module") {
  for (const auto& target : {sm_75, sm_90}) {
    const auto code = compile(varied_kernels, target);
    for (const auto& kernel : code->kernels) {
      INFO(kernel.name);
      CHECK(kernel.metadata.uses_atomics == (kernel.name == "atomic_in_call"));
      CHECK(kernel.metadata.uses_shared_memory ==
            holds("tiled shares_in_call dynamic", kernel.name));
      CHECK_FALSE(kernel.metadata.uses_dynamic_parallelism);
      CHECK(kernel.metadata.extended.warp_size == 32);
      CHECK(fmt::format("sm_{}", kernel.metadata.extended.min_compute_capability) ==
            target.architecture);
    }
    CHECK(kernel_named(*code, "tiled").metadata.required_shared_memory == 44000);
    CHECK(kernel_named(*code, "dynamic").metadata.required_shared_memory == 0);
    CHECK(kernel_named(*code, "stack").metadata.extended.stack_bytes >= 48 * sizeof(float));
    CHECK(kernel_named(*code, "spilling").metadata.extended.spill_store_bytes > 0);

    const auto& bounded = kernel_named(*code, "bounded").metadata;
    CHECK(bounded.extended.thread_limit == 192);
    CHECK(bounded.max_threads_per_block == 128);
    CHECK(bounded.preferred_block_size == 128);

    // From 129 to 168 registers, each quarter of the register file holds three warps.
    const auto& hungry = kernel_named(*code, "hungry").metadata;
    REQUIRE((hungry.required_registers > 128 && hungry.required_registers <= 168));
    CHECK(hungry.extended.thread_limit == 384);
    CHECK(hungry.max_threads_per_block == 256);
    CHECK(hungry.preferred_block_size * hungry.extended.resident_blocks == 384);
  }
}

TEST_CASE("a stack that the assembler cannot bound is reported as unbounded") {
  const std::string text = R"(
    __device__ __noinline__ int fib(int n) { return n < 2 ? n : fib(n - 1) * fib(n - 2) + 1; }
    __device__ __noinline__ int odd(int n);
    __device__ __noinline__ int even(int n) { return n == 0 ? 1 : odd(n - 1) * odd(n / 2); }
    __device__ __noinline__ int odd(int n) { return n == 0 ? 0 : even(n - 1) + even(n / 2); }
    __device__ __noinline__ int leaf(int n) { return n * n; }
    __device__ __noinline__ int branch(int n) { return leaf(n) + leaf(n + 1); }
    __device__ int (*chosen)(int) = leaf;
    __global__ void direct(int* x) { *x = fib(*x); }
    __global__ void mutual(int* x) { *x = even(*x); }
    __global__ void pointer(int* x) { *x = chosen(*x); }
    __global__ void bounded(int* x) { *x = branch(*x) + leaf(x[1]); })";
  for (const bool is_debug : {false, true}) {
    const auto code = compile(text, sm_90, {}, {.debug_info = is_debug});
    REQUIRE(code->kernels.size() == 4);
    for (const auto& kernel : code->kernels) {
      INFO(kernel.name);
      CHECK((kernel.metadata.extended.stack_bytes == unbounded_stack) ==
            (kernel.name != "bounded"));
    }
  }
}

TEST_CASE("occupancy follows each architecture's limits") {
  const std::string text = R"(
    __global__ void light() {}
    __global__ void __launch_bounds__(128) tiled(float* x) {
      __shared__ float tile[8192];
      tile[threadIdx.x] = *x;
      __syncthreads();
      *x = tile[threadIdx.y];
    })";
  struct expected {
    const char* architecture;
    std::uint32_t threads;
    std::uint32_t blocks_of_32_kib;
  };
  for (const auto& [architecture, threads, blocks] :
       {expected{"sm_75", 1024, 2}, {"sm_80", 2048, 4}, {"sm_86", 1536, 3}, {"sm_90", 2048, 6}}) {
    const auto code = compile(text, {architecture});
    const auto& light = kernel_named(*code, "light").metadata;
    CHECK(light.preferred_block_size == 256);
    CHECK(light.extended.resident_blocks == threads / 256);
    CHECK(light.extended.occupancy_percent == 100);
    const auto& tiled = kernel_named(*code, "tiled").metadata.extended;
    CHECK(tiled.resident_blocks == blocks);
    CHECK(tiled.occupancy_percent == blocks * 128 * 100 / threads);
  }
}

TEST_CASE("parameters have the types that the code records") {
  const auto code = compile(R"(
    #include <cuda_fp16.h>
    template <class A, class B> struct pair { A a; B b; };
    #define PARAMETERS const float* __restrict__ x, void* y, size_t n, bool on, short s, double d, \
                       __half h, pair<int, double> p, int** z
    __global__ void mangled(PARAMETERS) {}
    extern "C" __global__ void plain(PARAMETERS) { *(float*)y = x[n]; **z = 1; }
    template <class... T> __global__ void generic(T... values) {}
  )",
                            sm_90, {"generic<unsigned char*, int>"});
  const auto of = [&](const char* name) {
    return kernel_named(*code, name).metadata.extended.parameters;
  };
  using enum parameter_kind;
  CHECK(of("mangled") == std::vector<parameter>{{8, pointer, dtype::f32},
                                                {8, pointer},
                                                {8, integer, dtype::u64},
                                                {1, integer, dtype::boolean},
                                                {2, integer, dtype::i16},
                                                {8, floating, dtype::f64},
                                                {2, floating, dtype::f16},
                                                {16},
                                                {8, pointer, dtype::opaque, dtype::i32, true}});
  CHECK(of("plain") == of("mangled"));
  const auto from_ptx = [](std::string ptx) {
    const auto again = must(try_compile({std::move(ptx), "k.ptx", language::ptx}, sm_90));
    return kernel_named(*again, "plain").metadata.extended.parameters;
  };
  CHECK(from_ptx(code->ptx) == of("mangled"));
  CHECK(from_ptx(code->ptx.substr(0, code->ptx.find("// gpubridge signature"))) ==
        std::vector<parameter>{{8, pointer},
                               {8, pointer},
                               {8},
                               {1, integer},
                               {2, integer},
                               {8, floating, dtype::f64},
                               {2},
                               {16},
                               {8, pointer}});
  CHECK(of("generic<unsigned char*, int>") ==
        std::vector<parameter>{{8, pointer, dtype::u8}, {4, integer, dtype::i32}});
}

TEST_CASE("the numbers within vectors, arrays and complex numbers are recorded") {
  const auto code = compile(R"(
    #include <cuComplex.h>
    #include <cuda_bf16.h>
    #include <cuda/std/complex>
    namespace mine { struct float4 { int bits; }; }
    #define PARAMETERS const cuDoubleComplex* a, const float (*b)[2][3], __nv_bfloat162* c, dim3 d, \
                       cuda::std::complex<float>* e, __nv_bfloat16 f, const uchar4* const* g, mine::float4* h
    __global__ void mangled(PARAMETERS) {}
    namespace outer { namespace inner { extern "C" __global__ void nested(PARAMETERS) {} } }
    extern "C" { __global__ void plain(PARAMETERS) {} }
  )",
                            sm_90);
  using enum parameter_kind;
  using enum dtype;
  const std::vector<parameter> expected{{8, pointer, opaque, f64},      {8, pointer, opaque, f32},
                                        {8, pointer, opaque, bf16},     {12, unknown, opaque, u32},
                                        {8, pointer, opaque, f32},      {2, floating, bf16},
                                        {8, pointer, opaque, u8, true}, {8, pointer}};
  for (const std::string name : {"mangled", "nested", "plain"}) {
    CAPTURE(name);
    CHECK(kernel_named(*code, name).metadata.extended.parameters == expected);
  }
}

TEST_CASE("a kernel whose types cannot be found costs no other kernel its own") {
  const auto code = compile(R"(
    #define HIDDEN(text) namespace text
    HIDDEN(away) { extern "C" __global__ void hidden(float* x) { *x = 1; } }
    extern "C" __global__ void plain(float* x) {}
  )",
                            sm_90);
  CHECK(kernel_named(*code, "hidden").metadata.extended.parameters.at(0).type == dtype::opaque);
  CHECK(kernel_named(*code, "plain").metadata.extended.parameters.at(0).type == dtype::f32);
}

TEST_CASE("a grid's barrier is found wherever a kernel reaches it, and nowhere else") {
  for (const bool debug_info : {false, true}) {
    const auto code = compile(R"(
      #include <cooperative_groups.h>
      using cooperative_groups::this_grid;
      __device__ __noinline__ void meet() { this_grid().sync(); }
      __global__ void direct() { this_grid().sync(); }
      __global__ void indirect() { meet(); }
      __global__ void ranks(int* bins) { atomicAdd(bins + this_grid().thread_rank(), 1); }
      __global__ void gives_up() { __trap(); }
    )",
                              sm_90, {}, {.debug_info = debug_info});
    CHECK(kernel_named(*code, "direct").metadata.extended.synchronises_grid);
    CHECK(kernel_named(*code, "indirect").metadata.extended.synchronises_grid);
    CHECK_FALSE(kernel_named(*code, "ranks").metadata.extended.synchronises_grid);
    CHECK_FALSE(kernel_named(*code, "gives_up").metadata.extended.synchronises_grid);
  }
}

TEST_CASE("a kernel that launches kernels is linked with the device runtime") {
  const auto code = compile(R"(
    static __device__ int launches;
    __global__ void child() { atomicAdd(&launches, 1); }
    __device__ __noinline__ void start() { child<<<1, 1, 0, cudaStreamFireAndForget>>>(); }
    __global__ void parent() { start(); }
  )",
                            sm_90);
  CHECK(names_of(code->kernels) == "child parent");
  CHECK(names_of(code->variables) == "launches");
  CHECK(kernel_named(*code, "parent").metadata.uses_dynamic_parallelism);
  CHECK_FALSE(kernel_named(*code, "parent").metadata.uses_atomics);
  CHECK_FALSE(kernel_named(*code, "child").metadata.uses_dynamic_parallelism);
  constexpr std::byte executable{2};
  CHECK(code->binary.at(16) == executable);
}

} // namespace
} // namespace gpubridge::test
