#include <algorithm>
#include <cfloat>
#include <cmath>

#include <fmt/core.h>

#include "gpu/compiler/cache/cache_key.hpp"
#include "gpu/compiler/installation.hpp"
#include "messages/entry_lookup.hpp"
#include "tests/gpu/compiler/expectations.hpp"

namespace gpubridge::test {
namespace {

using messages::find_kernel;

constexpr const char* fill = "__global__ void fill(int* x) { *x = 1; }";

constexpr const char* many_kernels = R"(
  namespace ns {
  template <class T, int N> __global__ void sum(T* x) { x[0] = x[N]; }
  template <class T> __global__ void twice(T* x) { *x *= 2; }
  template <class T> __global__ void twice(T* x, int n) { x[n] *= 2; }
  __global__ void plain(int* x) { *x = 1; }
  }
  namespace { __global__ void hidden(int* x) { *x = 2; } }
  extern "C" __global__ void unmangled(int* x) { *x = 3; }
  __global__ void scale(float* x) { *x *= 2; }
  __global__ void scale(const double* x, double* y, size_t n) { y[n] = *x; }
)";

bool has_diagnostic(const std::vector<diagnostic>& all, severity level, std::string_view file,
                    std::uint32_t line, std::string_view text) {
  return std::ranges::any_of(all, [&](const diagnostic& each) {
    return each.level == level && each.file == file && each.line == line &&
           holds(each.message, text);
  });
}

messages::compile_failure failure_of(source code) {
  auto ended = run_job({std::move(code), {}, sm_90});
  REQUIRE_FALSE(ended.has_value());
  return ended.error();
}

TEST_CASE("compiled code carries its key, its forms and its options") {
  const messages::compile_job job{
      {.text = fill, .name = "my file.cu", .options = {.headers = {{"a.h", "// text"}}}},
      {},
      sm_90};
  const auto before = std::chrono::system_clock::now();
  const auto code = run_job(job).value();
  CHECK(code->id == gpu::compiler::cache_key(job, must(gpu::compiler::toolchain_version())));
  CHECK(code->name == "my file.cu");
  CHECK(code->target == sm_90);
  CHECK(code->options.headers == std::vector<header>{{"a.h", ""}});
  CHECK(holds(code->ptx, ".target sm_90"));
  CHECK(code->binary.at(1) == std::byte{'E'});
  CHECK(holds(code->resource_report, " registers"));
  CHECK(code->diagnostics.empty());
  CHECK(code->compiled_at >= before);
  CHECK(code->compile_time.count() > 0);
  CHECK(run_job(job).value()->binary == code->binary);
}

TEST_CASE("kernels answer to their C++ names") {
  const auto code = compile(many_kernels, sm_90,
                            {"ns::sum<float, 256>", "ns::sum<size_t, 2 * 4>",
                             "ns::sum<unsigned long, 4 + 4>", "ns::twice<int>(int*, int)"});
  CHECK(kernel_named(*code, "ns::plain").signature == "ns::plain(int*)");
  CHECK(kernel_named(*code, "hidden").signature == "hidden(int*)");
  CHECK(kernel_named(*code, "unmangled").symbol == "unmangled");
  CHECK(kernel_named(*code, "_Z5scalePf").signature == "scale(float*)");
  CHECK(kernel_named(*code, "scale( float * )").symbol == "_Z5scalePf");
  CHECK(kernel_named(*code, "scale(const double*, double*, size_t)").symbol == "_Z5scalePKdPdm");
  CHECK(kernel_named(*code, "::ns::sum<float,256>").name == "ns::sum<float, 256>");
  CHECK(kernel_named(*code, "ns::twice<int>(int*, int)").metadata.extended.parameters.size() == 2);
  for (const char* name :
       {"ns::sum<size_t, 2 * 4>", "ns::sum<unsigned long, 4 + 4>", "ns::sum<unsigned long, 8>"}) {
    CHECK(kernel_named(*code, name).signature == "ns::sum<unsigned long, 8>(unsigned long*)");
  }

  check_error(find_kernel(*code, "scale"), errc::ambiguous_entry,
              "scale(float*), scale(double const*, double*, unsigned long)");
  check_error(find_kernel(*code, "plane"), errc::entry_not_found, "ns::plain");
  check_error(find_kernel(*code, "ns::sum"), errc::entry_not_found, "as in 'ns::sum<float>'");
  check_error(find_kernel(*code, " "), errc::empty_entry);
}

TEST_CASE("an instance that cannot be made is named") {
  const auto with = [](std::string instance) {
    return try_compile({many_kernels}, sm_90,
                       {"ns::sum<int, 1>", std::move(instance), "ns::sum<int, 2>"});
  };
  check_error(with("ns::sum<flaot, 1>"), errc::entry_not_found,
              "'ns::sum<flaot, 1>' names no instance");
  check_error(with("total<int>"), errc::entry_not_found, "ns::plain");
  check_error(with("ns::twice<int>"), errc::ambiguous_entry, "'ns::twice<int>' is ambiguous");
  check_error(with("ns::sum<void, 1>"), errc::compile_failed, "kernel.cu(3)");
  check_error(with("a\n<b>"), errc::invalid_argument, "one line");
  check_error(with(""), errc::empty_entry);
}

TEST_CASE("variables are listed by name and size") {
  const auto code = compile(R"(
    __constant__ float weights[3][4];
    namespace ns { __device__ long long total = 5; }
    static __device__ short own;
    __global__ void k() { ns::total += weights[1][2] + own++; printf("a string"); }
  )",
                            sm_90);
  CHECK(names_of(code->variables) == "ns::total own weights");
  CHECK(code->variables[must(messages::find_variable(*code, "weights"))].size_bytes == 48);
  CHECK(code->variables[must(messages::find_variable(*code, "ns::total"))].size_bytes == 8);
  check_error(messages::find_variable(*code, "total"), errc::entry_not_found, "ns::total");
}

TEST_CASE("the toolkit's libraries need no flags, and survive defines with common names") {
  const auto code =
      compile(R"(
    #include <math.h>
    #include <cstdint>
    #include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    #include <cub/cub.cuh>
    #include <cuda/atomic>
    #include <cuda/std/cmath>
    #include <cuda_fp16.h>
    #include <cuda_runtime.h>
    #include "own.h"
    namespace cg = cooperative_groups;
    __global__ void k(const __half* x, T* y, uint64_t* count) {
      using reducer = cub::BlockReduce<T, BLOCK_THREADS>;
      __shared__ reducer::TempStorage storage;
      auto warp = cg::tiled_partition<32>(cg::this_thread_block());
      T part = cg::reduce(warp, __half2float(x[threadIdx.x]), cg::plus<T>());
      *y = fminf(reducer(storage).Sum(part), INFINITY);
      cuda::atomic_ref<uint64_t, cuda::thread_scope_device>(*count) += N;
    })",
              sm_90, {},
              {.defines = {"N=7", "T=float", "BLOCK_THREADS=128"},
               .headers = {{"own.h", "#include <cuda_bf16.h>\nstatic_assert(N == 7);"}}});
  CHECK(kernel_named(*code, "k").metadata.uses_atomics);
  CHECK(names_of(code->variables) == "");
  for (const auto& warning : code->diagnostics) {
    FAIL_CHECK(warning.file, ": ", warning.message);
  }
}

TEST_CASE("cuRAND needs no flags") {
  const auto code = compile(R"(
    #include <curand_kernel.h>
    __global__ void k(float* x) {
      curandStatePhilox4_32_10_t state;
      curand_init(1, threadIdx.x, 0, &state);
      *x = curand_normal(&state);
    })",
                            sm_90);
  CHECK(kernel_named(*code, "k").metadata.required_registers > 0);
  CHECK(names_of(code->variables) == "");
}

TEST_CASE("the habitual standard headers work") {
  std::string text;
  for (const char* name :
       {"algorithm", "array",      "assert.h",         "atomic",
        "cassert",   "cfloat",     "climits",          "cmath",
        "complex",   "cstddef",    "cstdint",          "cstdio",
        "cstdlib",   "cstring",    "cuda.h",           "device_launch_parameters.h",
        "float.h",   "functional", "initializer_list", "inttypes.h",
        "limits",    "limits.h",   "math.h",           "stdbool.h",
        "stddef.h",  "stdint.h",   "stdio.h",          "stdlib.h",
        "string.h",  "tuple",      "type_traits",      "utility"}) {
    text += fmt::format("#include <{}>\n", name);
  }
  // The host's own headers are the reference for the constants.
  text += fmt::format("static_assert(FLT_MAX == {:a} && FLT_MIN == {:a} && FLT_EPSILON == {:a});\n"
                      "static_assert(DBL_MAX == {:a} && DBL_MIN == {:a} && DBL_EPSILON == {:a});\n"
                      "static_assert(M_PI == {:a} && M_SQRT1_2 == {:a} && M_LN2 == {:a});\n",
                      FLT_MAX, FLT_MIN, FLT_EPSILON, DBL_MAX, DBL_MIN, DBL_EPSILON, M_PI, M_SQRT1_2,
                      M_LN2);
  const auto code = compile(text + R"(
    constexpr int square(int x) { return x * x; }
    static_assert(std::numeric_limits<std::int16_t>::max() == INT16_MAX && SIZE_MAX == UINT64_MAX);
    static_assert(std::is_same_v<std::make_unsigned_t<int32_t>, std::uint32_t>);
    static_assert(std::clamp(square(3), 0, 5) == 5 && std::min(1, 2) == 1 && std::max(1, 2) == 2);
    __global__ void k(float* x, std::size_t n) {
      assert(n < INT_MAX);
      std::array<float, 2> pair{std::sqrt(x[0]), std::abs(x[1])};
      std::swap(pair[0], pair[1]);
      auto [first, second] = std::make_tuple(std::move(pair[0]), std::isnan(x[2]) ? HUGE_VAL : 1);
      std::memcpy(x, &first, sizeof(first));
      std::printf("%f %zu", std::pow(second, 2.0), offsetof(int2, y));
    })",
                            sm_90);
  CHECK(names_of(code->kernels) == "k");
  CHECK(code->diagnostics.empty());
}

TEST_CASE("a standard header that the toolkit lacks is said to need a newer one") {
  const auto code = try_compile({.text = "#include <numbers>\n"
                                         "static_assert(std::numbers::pi > 3.14);\n"
                                         "__global__ void k() {}"},
                                sm_75);
  const auto headers = must(gpu::compiler::find_installation()).include_dir;
  if (exists(headers / "cuda/std/numbers") || exists(headers / "cccl/cuda/std/numbers")) {
    CHECK(names_of(must(code)->kernels) == "k");
  } else {
    check_error(code, errc::compile_failed, "<numbers> needs a newer CUDA Toolkit");
  }
}

TEST_CASE("the standard headers work with debug information, and with an older standard") {
  const std::string text = R"(
    #include <array>
    #include <atomic>
    #include <complex>
    #include <tuple>
    __global__ void k(double* x, std::atomic<int>* count) {
      const std::array<double, 2> pair{{pow(x[0], 2), std::abs(std::complex<double>(x[1], 1))}};
      x[count->fetch_add(1)] = std::get<1>(std::make_tuple(pair[0], pair[1]));
    })";
  CHECK(holds(compile(text, sm_90, {}, {.debug_info = true})->ptx, ".loc\t"));
  for (const char* flag : {"-std=c++11", "-std=c++14"}) {
    CAPTURE(flag);
    const auto code = run_job({.code = {.text = text, .options = {.flags = {flag}}},
                               .instances = {},
                               .target = sm_90,
                               .is_last_resort = true});
    REQUIRE(code.has_value());
    CHECK(std::ranges::any_of((*code)->diagnostics, [](const diagnostic& each) {
      return holds(each.message, "only as C++17");
    }));
    const auto plain = compile("static_assert(__cplusplus < 201703L, \"\"); __global__ void k() {}",
                               sm_90, {}, {.flags = {flag}});
    CHECK(plain->diagnostics.empty());
  }
}

TEST_CASE("what nvcc declares unasked is there, unless the source brings its own") {
  const auto unasked =
      compile("__global__ void k(float* x, uint32_t a, uint b) {"
              "x[0] = -INFINITY; x[1] = NAN; x[2] = M_PI * std::exp(1.f * a * b); }",
              sm_75);
  CHECK((holds(unasked->ptx, "0fFF800000") || holds(unasked->ptx, "-8388608")));
  const auto own = compile("typedef unsigned long uint64_t; constexpr float M_PI = 3;"
                           "__global__ void k(uint64_t* x) { *x = M_PI; }",
                           sm_75);
  CHECK(own->kernels.at(0).signature == "k(unsigned long*)");
}

TEST_CASE("the supplied headers agree in either order, also after using namespace std") {
  std::vector<std::string> names{
      "cstdint",          "cuda_pipeline.h", "climits", "cmath",         "algorithm", "cstddef",
      "limits",           "complex",         "utility", "array",         "tuple",     "type_traits",
      "cuda_awbarrier.h", "cinttypes",       "cstdlib", "cuda/std/cmath"};
  for (const bool unqualified : {false, true}) {
    std::string text;
    for (const auto& name : names) {
      text += fmt::format("#include <{}>\n", name);
    }
    text += unqualified ? "using namespace std;\n#define STD\n" : "#define STD std::\n";
    const auto code = compile(text + R"(
      static_assert(STD is_same_v<int64_t, long> && STD is_same_v<cuda::std::uint64_t, size_t>);
      static_assert(STD is_same_v<decltype(LONG_MAX + INT64_MIN), long> && offsetof(int2, y) == 4);
      __global__ void k(float* x, int n) {
        STD complex<float> z(x[0], x[1]);
        STD array<float, 2> pair{STD abs(STD sqrt(z)), STD abs(x[2]) + STD sqrt(x[3])};
        STD swap(pair[0], pair[1]);
        x[0] = STD max(STD move(pair[0]), STD pow(z, 2.f).real()) + STD log2(n) + INFINITY;
        x[1] = STD get<0>(STD make_tuple(STD numeric_limits<float>::max(), STD abs(n)));
      })",
                              sm_75);
    for (const auto& warning : code->diagnostics) {
      FAIL_CHECK(warning.file, ": ", warning.message);
    }
    std::ranges::reverse(names);
  }
}

TEST_CASE("a source that needs NVRTC's own ways gets them, with a warning") {
  const auto check_warned = [](const char* text, std::uint32_t line, std::string_view warning) {
    CAPTURE(text);
    const auto code =
        run_job({.code = {text}, .instances = {}, .target = sm_75, .is_last_resort = true});
    REQUIRE(code.has_value());
    CHECK(has_diagnostic((*code)->diagnostics, severity::warning, "kernel.cu", line, warning));
  };
  check_warned("#include <cstdint>\n__global__ void k(uint64_t* x) { atomicAdd(x, 1); }", 2,
               "only with int64_t as long long");
  check_warned("#include <stdint.h>\ntypedef long long int64_t;", 2,
               "only with int64_t as long long");
  check_warned("template <class T> T trunc(T x) { return x; }\nint f() { return trunc(1); }", 2,
               "only with NVRTC's own math overloads");
  check_warned("#ifdef __linux__\n#include <unistd.h>\n#endif", 2, "only without the macros");
  CHECK(names_of(compile("__global__ void pow(int*) {} __global__ void isnan(int*) {}", sm_75)
                     ->kernels) == "isnan pow");
}

TEST_CASE("no byte ends a source early") {
  const auto code =
      compile("\xef\xbb\xbf#include \"a.h\"\n// \xe9\xff\n__global__ void k() {}", sm_75, {},
              {.headers = {{"a.h", "/* \xff */ __device__ char s[] = \"\\xe9\\xff\";"}}});
  CHECK(names_of(code->kernels) == "k");
  CHECK(holds(code->ptx, "s[3] = {233, 255"));
}

TEST_CASE("files are linked for a GPU, and what does not link is named") {
  const auto link = [](std::string second, std::vector<std::string> instances = {}) {
    return try_compile({.text = "extern __device__ int total; __device__ int f(int);\n"
                                "template <class T> __global__ void put(T*);\n"
                                "static __global__ void k(int* x) { *x = f(total); }",
                        .name = "a.cu",
                        .linked = {{std::move(second), "b.cu"}}},
                       sm_90, std::move(instances));
  };
  const std::string total = "__device__ int total;\n";
  const auto code = must(link(total + "__device__ int f(int x) { return x; } using word = int;"
                                      "template <class T> __global__ void put(T* x) { *x = 1; }",
                              {"put<word>", "put<float>"}));
  CHECK(kernel_named(*code, "put<word>").signature == "put<int>(int*)");
  CHECK(names_of(code->kernels) == "k put<float> put<word>");
  CHECK(names_of(code->variables) == "total");
  CHECK_FALSE(holds(code->ptx, ".loc"));
  check_error(link(total), errc::compile_failed, "a.cu uses f(int), which no file defines");
  check_error(link("__device__ long total; __device__ int f(int x) { return x; }"),
              errc::compile_failed,
              "a.cu declares total otherwise than b.cu defines it: it has 8 bytes, not 4");
  check_error(link(total + "__device__ int3 f(int x) { return {x, x, x}; }"), errc::compile_failed,
              "its result and parameters are (12) f(4), not (4) f(4)");
  check_error(link(total, {"put<absent>"}), errc::entry_not_found,
              "'put<absent>' names no instance");
  check_error(link(total + "__device__ int f(int x) {\n asm(\"nonsense;\"); return x; }"),
              errc::compile_failed, "b.cu(3): error");
  const source debugged{.text = fill, .options = {.debug_info = true}, .linked = {{total, "b.cu"}}};
  CHECK(must(try_compile(debugged, sm_90))->diagnostics.empty());
  check_error(try_compile({.text = fill, .linked = {{fill, "b.cu"}}}, sm_90), errc::compile_failed,
              "fill(int*) is defined in both kernel.cu and b.cu");
}

TEST_CASE("diagnostics point at the user's file and line") {
  const auto failure = failure_of(
      {.text = "#include \"../my lib/a.h\"\n"
               "__global__ void k() { call(1); }\n"
               "#line 70 \"app (copy).cpp\"\n"
               "__global__ void other() { int unused; missing(); }\n",
       .name = "main.cu",
       .options = {.headers = {{"../my lib/a.h",
                                "\ntemplate <class T> __device__ void call(T x) { x.f(); }"}}}});
  INFO(failure.cause.message);
  CHECK(failure.cause.code == errc::compile_failed);
  CHECK(holds(failure.cause.message, "app (copy).cpp(70): error: identifier \"missing\""));
  CHECK(has_diagnostic(failure.diagnostics, severity::error, "app (copy).cpp", 70, "missing"));
  CHECK(has_diagnostic(failure.diagnostics, severity::error, "../my lib/a.h", 2, "class type"));
  CHECK(has_diagnostic(failure.diagnostics, severity::note, "main.cu", 2, "instantiation of"));

  const auto warned =
      compile("\n__global__ void k() { int unused; }", sm_90, {}, {.defines = {"A", "B"}});
  CHECK(has_diagnostic(warned->diagnostics, severity::warning, "kernel.cu", 2, "unused"));

  const auto assembly = failure_of({"__global__ void k() {\n\n  asm(\"nonsense;\");\n}"});
  CHECK(has_diagnostic(assembly.diagnostics, severity::error, "kernel.cu", 3, "nonsense"));
  check_error(
      try_compile({"__global__ void k(int* x) { __shared__ volatile int s[20000]; *x = s[*x]; }"},
                  sm_75),
      errc::compile_failed, "too much shared data");
  check_error(try_compile({"__device__ void f(); __global__ void k() { f(); }"}, sm_90),
              errc::compile_failed, "because f() is declared but not defined:\nptxas fatal");
}

TEST_CASE("host code is named as the cause") {
  const auto check_host = [](std::string_view host, std::string_view cause) {
    check_error(try_compile({fmt::format("{}\n{}", fill, host)}, sm_90), errc::compile_failed,
                cause);
  };
  check_host("#include <iostream>", "the header <iostream> at kernel.cu(2) is host code");
  check_host("int main() { fill<<<1, 1>>>(nullptr); }", "the launch at kernel.cu(2) is host code");
  check_host("void get(int* a, int* b) { cudaMemcpy(a, b, 4, cudaMemcpyDefault); }",
             "at kernel.cu(2) is host code");
  check_host("__host__ void f() {}", "at kernel.cu(2) is host code");
  CHECK_FALSE(holds(failure_of({"__global__ void k() { typo(); }"}).cause.message, "host code"));
}

TEST_CASE("each kind of bad request has its own error") {
  check_error(try_compile({" \n\t"}, sm_90), errc::empty_source, "kernel.cu is empty");
  check_error(try_compile({"kernel void k() {}", "k.cl", language::opencl}, sm_90),
              errc::unsupported_language, "OpenCL C");
  check_error(try_compile({fill + std::string(1, '\0') + "lost"}, sm_90), errc::compile_failed,
              "zero byte");
  for (const char* architecture : {"sm_13", "sm_75a", "compute_90", "sm_90 -G", ""}) {
    check_error(try_compile({fill}, {architecture}), errc::invalid_argument, "sm_80, sm_86");
  }
  CHECK(holds(compile(fill, {"sm_90a"})->ptx, ".target sm_90a"));
}

TEST_CASE("the CPU device gets the same kernels" * doctest::skip(GPUBRIDGE_WITH_CPU == 0)) {
  const auto code = compile(R"(
    __device__ int total;
    template <class T> __global__ void __launch_bounds__(96) add(T* x) {
      __shared__ T tile[8];
      tile[threadIdx.x] = __reduce_add_sync(~0U, *x);
      __syncthreads();
      atomicAdd(&total, tile[1]);
    }
    __global__ void child() {}
    __global__ void parent() { child<<<1, 1>>>(); }
  )",
                            cpu, {"add<decltype(1)>"});
  const auto& added = kernel_named(*code, "add<decltype(1)>").metadata;
  CHECK(added.uses_atomics);
  CHECK(added.required_shared_memory == 32);
  CHECK(added.required_registers == 0);
  CHECK(added.extended.thread_limit == 96);
  CHECK(added.extended.parameters ==
        std::vector<parameter>{{8, parameter_kind::pointer, dtype::i32}});
  CHECK(names_of(code->variables) == "total");
  CHECK_FALSE(code->binary.empty());
  check_error(find_kernel(*code, "parent"), errc::unsupported, "cannot run on cpu");
}

} // namespace
} // namespace gpubridge::test
