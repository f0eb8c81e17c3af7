#include "tests/gpu/compiler/expectations.hpp"
#include "tests/gpu/compiler/toolkit.hpp"

namespace gpubridge::test {
namespace {

constexpr const char* first_unit = R"(
  #include <cassert>
  __device__ int total;
  static __device__ __noinline__ int helper(int x) { return x + total; }
  template <class T> __device__ __noinline__ T shared_code(T x) { return x * x; }
  namespace ns {
  __global__ void __launch_bounds__(96) add(float* x, int n) {
    __shared__ float tile[25];
    tile[threadIdx.x] = shared_code(x[n]);
    __syncthreads();
    atomicAdd(&total, helper(tile[1]));
    assert(n > 0);
  }
  }
)";

constexpr const char* second_unit = R"(
  #include <cassert>
  __constant__ float factor;
  static __device__ __noinline__ int helper(int x) { return x * factor; }
  template <class T> __device__ __noinline__ T shared_code(T x) { return x * x; }
  __global__ void scale(float* x) { *x = shared_code(*x) * helper(*x); assert(x); }
)";

constexpr const char* written_ptx = R"(
.version 7.0
.target sm_75
.address_size 64
/* .entry commented() {} */
.global .u32 table[] = {1, 2, 3};
.visible .entry count(.param .u64 x, .param .f32 y, .param .align 4 .b8 z[0x10]) .reqntid 8, 12 {
  .reg .u64 a; .reg .u32 b;
  ld.param.u64 a, [x]; ld.global.u32 b, [table];
  { red.global.add.u32 [a], b; }
  ret;
}
)";

result<std::shared_ptr<const compiled_code>> from_binary(std::string content,
                                                         const compile_target& target) {
  return try_compile({std::move(content), "prebuilt", language::binary}, target);
}

std::string cubin_of(const compiled_code& code) {
  return {reinterpret_cast<const char*>(code.binary.data()), code.binary.size()};
}

std::vector<compile_target> with_cpu(std::vector<compile_target> targets) {
  if (GPUBRIDGE_WITH_CPU != 0) {
    targets.push_back(cpu);
  }
  return targets;
}

TEST_CASE("PTX is assembled for its own and later architectures") {
  for (const auto& target : with_cpu({sm_75, sm_90})) {
    const auto code = must(try_compile({written_ptx, "a.ptx", language::ptx}, target));
    CHECK(names_of(code->kernels) == "count");
    CHECK(code->variables == std::vector<variable_info>{{"table", "table", 12}});
    const auto& metadata = code->kernels.at(0).metadata;
    CHECK(metadata.uses_atomics);
    CHECK(metadata.extended.thread_limit == 96);
    CHECK(metadata.extended.parameters ==
          std::vector<parameter>{{8}, {4, parameter_kind::floating, dtype::f32}, {16}});
    if (!target.is_cpu()) {
      CHECK(metadata.required_registers > 0);
      CHECK(metadata.preferred_block_size == 96);
      CHECK(holds(code->resource_report, " registers"));
    }
  }
}

TEST_CASE("saved PTX keeps its kernels' names, and takes the assembler's options") {
  const auto original = compile(std::string(register_hog) +
                                    "template <int N> __global__ void k(float* x) { hog<N>(x); }",
                                sm_75, {"k<8 * 8>"});
  const auto saved =
      original->ptx + "// gpubridge kernel " + original->kernels.at(0).symbol + " k<8 * 8>\n";
  const auto code = must(try_compile({saved,
                                      "a.cu",
                                      language::ptx,
                                      {.optimization = 2,
                                       .line_info = true,
                                       .fast_math = true,
                                       .max_registers = 32,
                                       .defines = {"A"},
                                       .flags = {"-std=c++20"}}},
                                     sm_90, {"k<8 * 8>"}));
  CHECK(kernel_named(*code, "k<8 * 8>").metadata.required_registers <= 32);
  CHECK(kernel_named(*code, "k<64>").metadata.extended.spill_store_bytes > 0);
}

TEST_CASE("bad PTX gets an error with its line") {
  const auto from_ptx = [](std::string text, const compile_target& target = sm_90) {
    return try_compile({std::move(text), "a.ptx", language::ptx}, target);
  };
  const auto replaced = [](std::string_view part, std::string_view by) {
    std::string text = written_ptx;
    return text.replace(text.find(part), part.size(), by);
  };
  check_error(from_ptx(replaced("ret;", "nonsense;")), errc::compile_failed, "a.ptx(11): error");
  check_error(from_ptx(replaced("7.0", "99.0")), errc::compile_failed, "99.0");
  check_error(from_ptx(replaced("sm_75", "sm_80"), sm_75), errc::unsupported, "PTX for sm_80");
  check_error(from_ptx("hello"), errc::compile_failed, "is not PTX");
  check_error(from_ptx(".version 7.0\n.target sm_75\n.address_size 64\n.extern .func absent();\n"
                       ".visible .entry k() { call absent; }"),
              errc::compile_failed, "absent");
  const std::string_view whole = written_ptx;
  for (auto size = whole.find("count("); size < whole.rfind('}'); size += 23) {
    check_error(from_ptx(std::string(whole.substr(0, size))), errc::compile_failed, "a.ptx");
  }
}

TEST_CASE("a cubin alone tells all but what only PTX records") {
  for (const auto& [made_for, target] : {std::pair{sm_90, sm_90}, {{"sm_80"}, {"sm_86"}}}) {
    const auto original = compile(
        std::string(first_unit) + "struct large { char c[5000]; };"
                                  "__global__ void k(large a, char b, char* x) { *x = a.c[b]; }",
        made_for);
    const auto code = must(from_binary(cubin_of(*original), target));
    CHECK(code->binary == original->binary);
    CHECK(code->variables == original->variables);
    for (const char* name : {"ns::add", "k"}) {
      const auto& read = kernel_named(*code, name).metadata;
      const auto& known = kernel_named(*original, name).metadata;
      CHECK(read.required_registers == known.required_registers);
      CHECK(read.required_shared_memory == known.required_shared_memory);
      CHECK(read.extended.thread_limit == known.extended.thread_limit);
      CHECK(read.extended.parameters == known.extended.parameters);
    }
    check_error(from_binary(cubin_of(*original), sm_75), errc::unsupported,
                "a cubin for " + made_for.architecture);
  }
}

TEST_CASE("a binary that cannot serve says why") {
  const auto cubin = cubin_of(*compile(first_unit, sm_90));
  for (const auto size : {std::size_t{5}, std::size_t{64}, cubin.size() / 2, cubin.size() - 1}) {
    check_error(from_binary(cubin.substr(0, size), sm_90), errc::corrupt,
                "prebuilt is an ELF file that is damaged");
  }
  check_error(from_binary("plain text", sm_90), errc::invalid_argument, "is not a cubin");
  check_error(from_binary(content_of(must(gpu::compiler::find_installation()).program), sm_90),
              errc::invalid_argument, "holds no device code");
  if (GPUBRIDGE_WITH_CPU != 0) {
    check_error(from_binary(cubin, cpu), errc::unsupported, "needs PTX");
  }
}

TEST_CASE("what nvcc makes is read") {
  const auto nvcc = toolkit_program("nvcc");
  if (nvcc.empty()) {
    return;
  }
  const scratch_dir scratch;
  const std::string first = scratch.write("first.cu", first_unit);
  const std::string second = scratch.write("second.cu", second_unit);
  const auto made_by = [&](const char* name, std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(),
                     {nvcc, "-o", scratch.path() / name, "-Xcompiler=-fPIC", "-cudart=none"});
    output_of(std::move(arguments));
    return content_of(scratch.path() / name);
  };

  SUBCASE("a fatbin gives its best cubin, or else its PTX") {
    const auto fatbin =
        made_by("a.fatbin", {"-fatbin", "-gencode=arch=compute_80,code=[sm_80,sm_86,compute_80]",
                             "-Xfatbin=-compress-all", first});
    const auto built_for = [&](const char* architecture) {
      const auto code = must(from_binary(fatbin, {architecture}));
      CHECK(kernel_named(*code, "ns::add").metadata.uses_atomics);
      CHECK(kernel_named(*code, "ns::add").metadata.required_shared_memory == 100);
      return kernel_named(*code, "ns::add").metadata.extended.min_compute_capability;
    };
    CHECK(built_for("sm_80") == 80);
    CHECK(built_for("sm_89") == 86);
    CHECK(built_for("sm_90") == 90);
    check_error(from_binary(fatbin, sm_75), errc::unsupported,
                "PTX for sm_80, a cubin for sm_80, a cubin for sm_86");
    check_error(from_binary(fatbin.substr(0, fatbin.size() - 9), sm_90), errc::corrupt, "fatbin");
  }

  SUBCASE("an object, and a library of several") {
    // With this, one unit is packed with LZ4, as all are by CUDA 12, and the other with zstd.
    const auto* packing =
        holds(output_of({nvcc, "--help"}), "--compress-mode") ? "--compress-mode=speed" : "-w";
    const auto object = made_by("first.o", {"-c", "-arch=sm_75", "-lineinfo", packing, first});
    const auto library =
        made_by("both.so", {"-shared", "-arch=sm_75", scratch.path() / "first.o", second});
    for (const auto& target : with_cpu({sm_75, sm_90})) {
      CHECK(names_of(must(from_binary(object, target))->kernels) == "ns::add");
      const auto code = must(from_binary(library, target));
      CHECK(names_of(code->variables) == "factor total");
      CHECK(kernel_named(*code, "ns::add").metadata.uses_atomics);
      CHECK_FALSE(kernel_named(*code, "scale").metadata.uses_atomics);
    }
  }

  SUBCASE("relocatable code, whose units call each other") {
    const std::string caller =
        scratch.write("caller.cu", "extern __device__ int total; __device__ void count();"
                                   "__global__ void k() { count(); total = 0; }");
    const std::string callee =
        scratch.write("callee.cu", "__device__ int total;"
                                   "__device__ void count() { atomicAdd(&total, 1); }");
    const auto object = made_by("caller.o", {"-dc", "-arch=sm_75", caller});
    check_error(from_binary(object, sm_75), errc::compile_failed, "Undefined reference");
    const auto library = made_by(
        "both.so", {"-shared", "-rdc=true", "-arch=sm_75", scratch.path() / "caller.o", callee});
    for (const auto& target : with_cpu({sm_75})) {
      const auto code = must(from_binary(library, target));
      CHECK(names_of(code->variables) == "total");
      CHECK(kernel_named(*code, "k").metadata.uses_atomics);
    }
  }
}

} // namespace
} // namespace gpubridge::test
