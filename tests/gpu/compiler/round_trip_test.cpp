// What `read_source` makes of saved code and of nvcc's output, taken through the real compiler.

#include <gpubridge/code_file.hpp>

#include "client/programs/source/nvcc.hpp"
#include "tests/gpu/compiler/compile.hpp"
#include "tests/support/check.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge {
namespace {

using test::must;

source saved_and_loaded(const compiled_code& code) {
  const test::scratch_dir dir;
  must(save(code, dir.path() / "saved"));
  return must(read_source(dir.path() / "saved"));
}

TEST_CASE("kernels keep their names and options through saving, loading and compiling") {
  const std::vector<std::string> instances{"ns::fill<size_t, 2 * 4>", "ns::fill<float>"};
  const auto original = test::compile(R"(
    namespace ns { template <class T, int Value = 1> __global__ void fill(T* x) { *x = Value; } }
    __global__ void plain(int* x) { *x = 1; })",
                                      {"sm_80"}, instances, {.max_registers = 32});
  auto loaded = saved_and_loaded(*original);
  CHECK(loaded.options == original->options);
  const auto again = must(test::try_compile(loaded, {"sm_90"}));
  for (const auto& entry : {instances[0], instances[1], std::string("plain")}) {
    CAPTURE(entry);
    CHECK(test::kernel_named(*again, entry).symbol == test::kernel_named(*original, entry).symbol);
  }
  const auto asked_for = must(test::try_compile(loaded, {"sm_90"}, {instances[0]}));
  CHECK(test::kernel_named(*asked_for, instances[0]).symbol ==
        test::kernel_named(*original, instances[0]).symbol);
}

TEST_CASE("code without PTX is saved as its cubin") {
  auto code = *test::compile("__global__ void k() {}", {"sm_90"});
  code.ptx.clear();
  const auto again = must(test::try_compile(saved_and_loaded(code), {"sm_90"}));
  CHECK(again->binary == code.binary);
}

TEST_CASE("a template instance of an ordinary program is found by name" *
          doctest::skip(!client::find_nvcc())) {
  const test::scratch_dir dir;
  const auto file = dir.write("k.cu", R"(
    template <class T> __global__ void fill(T* x) { *x = N; }
    int main() { fill<<<1, 1>>>((float*)nullptr); })");
  const auto code = must(read_source(file, {.fast_math = true, .defines = {"N=6"}}));
  const auto compiled = must(test::try_compile(code, {"sm_90"}, {"fill<float>"}));
  CHECK(test::kernel_named(*compiled, "fill<float>").symbol == "_Z4fillIfEvPT_");
}

} // namespace
} // namespace gpubridge
