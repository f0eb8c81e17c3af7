#include "tests/gpu/compiler/expectations.hpp"

namespace gpubridge::test {
namespace {

constexpr const char* arithmetic = R"(
  __global__ void k(const float* x, float* y, int n) {
    for (int i = 0; i < n; ++i) y[i] = x[i] * x[i + 1] + y[i];
    y[n] = sqrtf(x[0]) / x[1];
  }
)";

const std::string hungry =
    std::string(register_hog) + "__global__ void k(float* x) { hog<100>(x); }";

std::shared_ptr<const compiled_code> with(compile_options options, std::string text = arithmetic) {
  return compile(std::move(text), sm_75, {}, std::move(options));
}

result<std::shared_ptr<const compiled_code>> try_with(compile_options options,
                                                      std::string text = arithmetic) {
  return try_compile({.text = std::move(text), .options = std::move(options)}, sm_75);
}

std::string_view text_of(const bytes& binary) {
  return {reinterpret_cast<const char*>(binary.data()), binary.size()};
}

TEST_CASE("the optimisation level reaches the assembler") {
  const auto level = [](std::uint8_t optimization) { return with({.optimization = optimization}); };
  CHECK(level(0)->binary.size() > level(3)->binary.size());
  CHECK(level(1)->binary != level(0)->binary);
  CHECK(level(1)->binary != level(3)->binary);
  check_error(try_with({.optimization = 4}), errc::invalid_argument, "optimization is 4");
}

TEST_CASE("debug and line information are there only when asked for") {
  CHECK_FALSE(holds(text_of(with({})->binary), ".debug_line"));
  const auto lines = with({.line_info = true});
  CHECK(holds(text_of(lines->binary), ".debug_line"));
  CHECK_FALSE(holds(text_of(lines->binary), ".debug_info"));
  for (const std::uint8_t optimization : {std::uint8_t{0}, std::uint8_t{3}}) {
    const auto debug = with({.optimization = optimization, .debug_info = true, .line_info = true});
    CHECK(holds(text_of(debug->binary), ".debug_info"));
    CHECK(debug->diagnostics.empty());
  }
}

TEST_CASE("fast math is off unless asked for") {
  CHECK(holds(with({})->ptx, "div.rn.f32"));
  CHECK(holds(with({.fast_math = true})->ptx, "div.approx.ftz.f32"));
}

TEST_CASE("a register cap and a block size both limit the registers") {
  const auto metadata = [](compile_options options) {
    return with(std::move(options), hungry)->kernels.at(0).metadata;
  };
  const auto free = metadata({});
  CHECK(free.required_registers > 100);
  CHECK(free.extended.thread_limit < 768);
  CHECK(free.extended.spill_store_bytes == 0);

  const auto capped = metadata({.max_registers = 40, .min_block_size = 1024});
  CHECK(capped.required_registers <= 40);
  CHECK(capped.extended.spill_store_bytes > 0);
  for (const std::uint32_t threads : {650, 1024}) {
    CHECK(metadata({.max_registers = 200, .min_block_size = threads}).extended.thread_limit >=
          threads);
  }
  check_error(try_with({.min_block_size = 256}, "__global__ void __launch_bounds__(128) k() {}"),
              errc::compile_failed, "at most 128 threads");
  check_error(try_with({.max_registers = 256}), errc::invalid_argument, "max_registers is 256");
  check_error(try_with({.min_block_size = 1025}), errc::invalid_argument, "min_block_size is 1025");
}

TEST_CASE("defines and headers reach the source") {
  const auto code =
      with({.defines = {"NAME=renamed", "ON", "TWICE(x)=(2 * (x))", "EMPTY=", "SIZE=1"},
            .headers = {{"math.h", "constexpr int own = 4;"}}},
           R"(
    #include <math.h>
    #undef SIZE
    #define SIZE 2
    #include <cstdint>
    static_assert(ON == 1 && TWICE(own) == 8 && SIZE == 2 EMPTY);
    __global__ void NAME() {}
  )");
  CHECK(names_of(code->kernels) == "renamed");

  const std::string asserts = "#include <cassert>\n__global__ void k(int x) { assert(x); }";
  CHECK(holds(with({}, asserts)->ptx, "__assertfail"));
  CHECK_FALSE(holds(with({.defines = {"NDEBUG"}}, asserts)->ptx, "__assertfail"));
  CHECK(with({.defines = {"__CUDA_NO_HALF_OPERATORS__"}},
             "#include <cuda_fp16.h>\n__device__ half operator+(const half& a, const half&) { "
             "return a; }")
            ->diagnostics.empty());

  for (const char* define : {"", "=1", "1A", "A B", "A=1\n#include <x>", "A=\\"}) {
    check_error(try_with({.defines = {define}}), errc::invalid_argument,
                "is not NAME or NAME=VALUE");
  }
  check_error(try_with({.headers = {{"a.h", ""}, {"a.h", ""}}}), errc::invalid_argument, "twice");
}

TEST_CASE("flags on the allow-list take effect, with one dash or two") {
  const auto plain = with({})->ptx;
  for (const char* flag : {"--fmad=false", "-fmad=false", "-ftz=true", "--prec-div=false",
                           "-prec-sqrt=false", "--use_fast_math", "-restrict"}) {
    INFO(flag);
    CHECK(with({.flags = {flag}})->ptx != plain);
  }
  CHECK(with({.flags = {"-Xptxas=-dlcm=cg"}})->binary != with({})->binary);
  CHECK(with({.flags = {"-Xptxas=-dlcm=ca", "-extra-device-vectorization"}})->diagnostics.empty());
  for (const char* flag : {"-Xptxas=-warn-spills", "--Xptxas=-warn-lmem-usage"}) {
    CHECK_FALSE(with({.max_registers = 40, .flags = {flag}}, hungry)->diagnostics.empty());
  }
  CHECK_FALSE(
      with({.flags = {"-Xptxas=-warn-double-usage"}}, "__global__ void k(double* x) { *x *= *x; }")
          ->diagnostics.empty());

  for (const auto& [flag, text] :
       {std::pair{"-std=c++20", "template <class T> concept anything = true;"},
        {"--rdc=true", "static_assert(__CUDACC_RDC__);"},
        {"-relocatable-device-code=true", "static_assert(__CUDACC_RDC__);"}}) {
    check_error(try_with({}, text), errc::compile_failed);
    must(try_with({.flags = {flag}}, text));
  }

  must(try_with({.flags = {"--device-int128"}}, "__global__ void k(__int128* x) { ++*x; }"));

  const std::string warns = "__global__ void k() { int unused; }";
  CHECK(with({.flags = {"-diag-warn=177"}}, warns)->diagnostics.size() == 1);
  for (const char* flag : {"-w", "--disable-warnings", "-diag-suppress=177,550"}) {
    CHECK(with({.flags = {flag}}, warns)->diagnostics.empty());
  }
  check_error(try_with({.flags = {"--diag-error=177"}}, warns), errc::compile_failed, "unused");
}

TEST_CASE("every other flag is refused") {
  for (const char* flag : {"--time=timings.csv", "-I/", "--pre-include=a.h", "-arch=sm_80", "-dlto",
                           "-pch", "-Xptxas=-o=a.cubin", "-Xptxas=-dlcm=ca,-o=a", "--fmad=false -G",
                           "--fmad", "-std=", "-diag-warn=x", "-wx", "w", "-", ""}) {
    INFO(flag);
    check_error(try_with({.flags = {flag}}), errc::invalid_argument,
                "is not allowed; these are: -std=");
  }
}

} // namespace
} // namespace gpubridge::test
