// A source means the same whether NVRTC or the client's nvcc compiles it.

#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "client/programs/source/nvcc.hpp"
#include "tests/node/api/nodes.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {

std::string_view idioms();

namespace {

const std::string with_main = "\nint main() {}\n";

struct with_a_node {
  /// What a kernel leaves in one zeroed int. It is launched before anyone knows its route.
  result<int> run(const any_kernel& code) const {
    const auto queue = client.device().queue();
    const auto out = queue.allocate<int>(1);
    queue.launch(kernel<int*>(code), {}, out);
    code.dispose();
    return queue.download(out).get().map([](const auto& values) { return values.at(0); });
  }

  std::vector<std::int64_t> idioms_by(const program& code) const {
    const auto queue = client.device().queue();
    const auto out = queue.allocate<std::int64_t>(3 * 512);
    queue.launch(code.kernel<std::int64_t*, int, float>("idioms(int64_t*, int, float)"), {}, out, 9,
                 1.1F);
    CHECK(must(code.ready().get()).code->diagnostics.empty());
    return must(queue.download(out).get());
  }

  static source linked(const std::string& ending) {
    return {
        .text = "#include \"shared.h\"\nstatic __device__ int own() { return 1; }\n"
                "__global__ void k(int* out) { *out = own() + scaled(base); }" +
                ending,
        .name = "a.cu",
        .options = {.headers = {{"shared.h",
                                 "extern __device__ int base; __device__ int scaled(int);"}}},
        .linked = {{"#include \"shared.h\"\nstatic __device__ int own() { return 10; }\n"
                    "__device__ int base = 4; __device__ int scaled(int x) { return x * own(); }\n"
                    "template <int N> __global__ void at(int* out) { out[N] = base; }",
                    "b.cu"}}};
  }

  test_nodes nodes{1};
  cluster client = nodes.connect();
};

TEST_CASE_FIXTURE(with_a_node,
                  "everyday idioms have C++'s types and values, with either compiler") {
  const auto by_nvrtc =
      idioms_by(client.compile(source{std::string(idioms())}, {.use_nvcc = false}));
  constexpr std::int64_t as_bool = 1;
  constexpr std::int64_t as_long = 9;
  constexpr std::int64_t as_double = 14;
  const auto real = [&](std::size_t index) {
    CHECK(by_nvrtc[(3 * index) + 1] == as_double);
    return std::bit_cast<double>(by_nvrtc[(3 * index) + 2]);
  };
  CHECK(real(0) == 3);
  CHECK(std::abs(real(1) - (double{1.1F} * 1.1F)) < 1e-15);
  CHECK(real(2) == 1.1F);
  CHECK((by_nvrtc[10] == as_long && by_nvrtc[11] == -9));
  CHECK((by_nvrtc[13] == as_bool && by_nvrtc[14] == 1));
  CHECK(real(5) == std::numbers::pi);
  if (!client::find_nvcc()) {
    MESSAGE("skipped the comparison: there is no nvcc");
    return;
  }
  const auto by_nvcc = idioms_by(client.compile(std::string(idioms()) + with_main));
  for (std::size_t at = 0; at < by_nvcc.size(); at += 3) {
    INFO("idiom ", at / 3, " at line ", by_nvcc[at]);
    CHECK(by_nvrtc[at + 1] == by_nvcc[at + 1]);
    CHECK(by_nvrtc[at + 2] == by_nvcc[at + 2]);
  }
}

TEST_CASE_FIXTURE(with_a_node, "linked files share what is public, and keep their lines") {
  const auto code = client.compile(linked(""), {.entries = {"at<0>"}});
  CHECK(must(run(code.entry("k"))) == 41);
  CHECK(must(run(code.entry("at<0>"))) == 4);
  auto checked = linked("");
  checked.options.check_bounds = true;
  const auto overrun = run(client.compile(checked, {.entries = {"at<1>"}}).entry("at<1>"));
  REQUIRE_FALSE(overrun.has_value());
  INFO(overrun.error().message);
  CHECK(overrun.error().message.find("b.cu") != std::string::npos);
}

TEST_CASE_FIXTURE(with_a_node, "an array that is declared without its length links") {
  for (const std::string space : {"__constant__", "__device__"}) {
    const source code{
        .text = "extern " + space +
                " int row[], grid[][2];"
                "__global__ void k(int* out) { *out = 10 * row[2] + grid[1][0]; }",
        .linked = {{space + " int row[] = {7, 8, 9}, grid[][2] = {{1, 2}, {3, 4}};", "b.cu"}}};
    CHECK(must(run(client.compile(code).entry("k"))) == 93);
  }
}

TEST_CASE_FIXTURE(with_a_node, "a fault tells two files of one name apart") {
  const source code{
      .text = "__device__ void put(int*); __global__ void k(int* out) { put(out); }",
      .name = "src/one/same.cu",
      .options = {.check_bounds = true},
      .linked = {{"\n__device__ void put(int* out) { out[1] = 1; }", "src/two/same.cu"}}};
  check_error(run(client.compile(code).entry("k")), errc::kernel_fault, " two/same.cu:2");
}

TEST_CASE_FIXTURE(with_a_node, "the CPU device is sm_80, or sm_90 for what compiles only so") {
  const auto architecture_with = [&](const std::string& line) {
    const source code{"__global__ void k(int* out) {\n" + line + "\n*out += __CUDA_ARCH__; }"};
    return run(client.compile(code, {.use_nvcc = false}).entry("k"));
  };
  CHECK(must(architecture_with("")) == 800);
  CHECK(must(architecture_with("#if __CUDA_ARCH__ < 900\n#error too old\n#endif")) == 900);
  CHECK(must(architecture_with("static __device__ float2 sum; atomicAdd(&sum, float2{1, 2});"
                               "*out = sum.y;")) == 902);
  CHECK(must(architecture_with("static __device__ uint64_t sum; atomicAdd(&sum, 1);")) == 800);
}

TEST_CASE_FIXTURE(with_a_node, "a source that knows NVRTC is told the byte order and the sizes") {
  const source code{R"(
    #define ORDER __BYTE_ORDER__
    #if defined(__CUDACC_RTC__) && ORDER != __ORDER_BIG_ENDIAN__ && __WORDSIZE == 64 && __linux__
    __global__ void k(int* out) { *out = __SIZEOF_POINTER__; }
    #endif)"};
  CHECK(must(run(client.compile(code, {.use_nvcc = false}).entry("k"))) == 8);
}

TEST_CASE_FIXTURE(with_a_node, "std::complex has the host's layout and arithmetic") {
  using number = std::complex<float>;
  const source code{R"(
    #include <complex>
    #include <cuda/std/complex>
    using number = std::complex<float>;
    struct sample { float weight; number z; };
    static_assert(sizeof(sample) == 12 && alignof(std::complex<double>) == 8);
    static_assert(alignof(cuda::std::complex<float>) == 8 && (number(1, 2) * 2.f).imag() == 4);
    __global__ void k(float* numbers) {
      const sample given = reinterpret_cast<sample*>(numbers)[1];
      const cuda::std::complex<float> aligned = given.z;
      number z = aligned;
      z *= std::conj(z) + given.weight;
      z /= number(std::pow(std::complex<double>(given.z), 2));
      z -= std::polar(std::abs(z), std::arg(-z)) / std::exp(given.z) + std::norm(2.f);
      *reinterpret_cast<number*>(numbers + 1) = z;
    })"};
  const auto queue = client.device().queue();
  const auto numbers = queue.upload(std::vector<float>{0, 0, 0, 3, 1, 2});
  queue.launch(client.compile(code, {.use_nvcc = false}).kernel<float*>("k"), {}, numbers);
  const auto made = must(queue.download(numbers).get());
  const number given(1, 2);
  auto expected = given * (std::conj(given) + 3.F) / (given * given);
  expected -= (-expected / std::exp(given)) + 4.F;
  CHECK(std::abs(number(made[1], made[2]) - expected) < 1e-5F);
}

TEST_CASE_FIXTURE(with_a_node, "std's tuples, arrays and atomics work in NVRTC, also unqualified") {
  const std::string text = R"(
    #include <array>
    #include <atomic>
    #include <functional>
    #include <tuple>
    #include <variant>
    USING
    struct counters { STD atomic<unsigned char> low, high; STD atomic<short> rest; };
    __device__ STD atomic<int> total;
    __global__ void k(int* out) {
      STD array<int, 3> values{1, 2, 3};
      auto one = STD tie(values[0]);
      auto other = STD make_tuple(STD ref(values[2]));
      STD swap(one, other);
      STD tie(values[1], STD ignore) = STD make_pair(STD get<0>(values) + 1, 0);
      auto& shared = *reinterpret_cast<counters*>(out);
      shared.low = 255;
      shared.low += values[1];
      unsigned char seen = 1;
      while (!shared.high.compare_exchange_weak(seen, seen + values[0])) {}
      total = STD get<int>(STD variant<float, int>(values[2]));
      shared.rest.fetch_add(++total);
    })";
  for (const compile_options& style :
       {compile_options{.defines = {"USING=", "STD=std::"}},
        compile_options{.defines = {"USING=using namespace std;", "STD="}}}) {
    const source code{.text = text, .options = style};
    CHECK(must(run(client.compile(code, {.use_nvcc = false}).entry("k"))) == 0x00020303);
  }
}

TEST_CASE_FIXTURE(with_a_node, "a compile does not wait for nvcc, and a cancel ends that") {
  const scratch_dir toolkit;
  permissions(toolkit.write("nvcc", "#!/bin/sh\nexec sleep 600\n"),
              std::filesystem::perms::owner_all);
  const scoped_variable path("PATH", toolkit.path().string() + ":/usr/bin:/bin");
  const scoped_variable any_root("GPUBRIDGE_CUDA_ROOT", "");
  std::filesystem::create_directory(toolkit.path() / "tmp");
  const scoped_variable temporary("TMPDIR", toolkit.path() / "tmp");
  auto built = client.compile("__global__ void k() {}" + with_main).ready();
  eventually([&] { return !is_empty(toolkit.path() / "tmp"); });
  CHECK_FALSE(built.is_ready());
  built.cancel();
  eventually([&] { return is_empty(toolkit.path() / "tmp"); });
}

TEST_SUITE("with nvcc" * doctest::skip(!client::find_nvcc())) {
  TEST_CASE_FIXTURE(with_a_node, "what NVRTC cannot compile runs, with the instances asked for") {
    const source code{R"(#include <string>
      using wide = std::string::size_type;
      template <class T, int N> static __global__ void k(int* out) { *out = sizeof(T) * N; int unused; })"};
    const auto built = client.compile(code, {.entries = {"k<wide, 2 + 1>"}});
    CHECK(must(run(built.entry("k<wide, 2 + 1>"))) == 24);
    const auto made = must(built.ready().get()).code;
    CHECK(made->variables.empty());
    CHECK(made->ptx.find(".loc\t") == std::string::npos);
    REQUIRE(made->diagnostics.size() == 1);
    CHECK((made->diagnostics[0].file == "kernel.cu" && made->diagnostics[0].line == 3));
    check_error(run(built.entry("k<narrow, 1>")), errc::entry_not_found,
                "'k<narrow, 1>' names no instance");
    check_error(client.compile(code, {.use_nvcc = false}).ready().get(), errc::compile_failed,
                "the header <string> at kernel.cu(1) is host code");
  }

  TEST_CASE_FIXTURE(with_a_node,
                    "a file with host code is built for its target, with its own lines") {
    const scratch_dir dir;
    const auto code = must(read_source(dir.write("k.cu", R"(__device__ int base = 3;
      template <class T> __global__ void used(int* out) { *out = base + __CUDA_ARCH__; }
      __global__ void elect() { asm volatile("fence.acq_rel.cluster;"); }
      int main() { used<float><<<1, 1>>>(nullptr); })")));
    CHECK(code.written_in == language::ptx);
    CHECK(must(run(client.compile(code).entry("used<float>"))) == 803);
    const auto recent =
        client.compile(code, {.entries = {"used<size_t>"}, .architecture = "sm_90"});
    const auto built = must(recent.entry("used<size_t>").ready().get());
    CHECK(built.from.code->ptx.find(".target sm_90") != std::string::npos);
    check_error(client.compile(code, {.architecture = "sm_75"}).ready().get(), errc::compile_failed,
                "k.cu(3): error");
  }

  TEST_CASE_FIXTURE(with_a_node, "the error shown is the one that the user can mend") {
    const auto failure = [&](const char* text) { return run(client.compile(text).entry("k")); };
    check_error(failure("#include <string>\n__global__ void k(int* x) { *x = typo; }"),
                errc::compile_failed, "kernel.cu(2): error: identifier \"typo\"");
    check_error(failure("#include <absent.h>"), errc::compile_failed,
                "kernel.cu did not compile:\nkernel.cu(1): catastrophic error");
    const compile_options strict{.flags = {"-diag-error=177,550"}};
    check_error(client.compile("__global__ void k() { int unused; }", strict).ready().get(),
                errc::compile_failed, "unused");
  }

  TEST_CASE_FIXTURE(with_a_node, "the standard library's constexpr functions work on a device") {
    const auto outcome = [&](const std::string& value) {
      const source code{.text = R"(#include <algorithm>
        #include <array>
        #include <bit>
        #include <cuda/std/array>
        #include <numeric>
        #include <optional>
        #include <string_view>
        static_assert(std::lcm(4, 6) == 12 && std::string_view("abc").find('c') == 2);
        __device__ int twelve = 12;
        __device__ char text[] = "hello";
        __global__ void k(int* out) {
          const unsigned n = twelve;
          const std::string_view word(text);
          std::array<unsigned, 3> row{n, 2, 3};
          std::copy(row.begin(), row.begin() + n / 6, row.begin() + 1);
          *out = )" + value + "; }" +
                                with_main,
                        .options = {.flags = {"-std=c++20"}}};
      return run(client.compile(code).entry("k"));
    };
    // Each that is wrong sets a bit.
    CHECK(must(outcome(R"(1 | (std::gcd(n, 18) != 6) << 1 | (std::lcm(twelve, 18L) != 36) << 2 |
        (word.size() != 5) << 3 | (word.find('l') != 2) << 4 | (word >= "help") << 5 |
        (std::popcount(n) != 2) << 6 | (std::bit_ceil(n) != 16) << 7 |
        (std::countl_zero(size_t{n}) != 60) << 8 | (row.at(n - 10) != 2) << 9 |
        (__builtin_ffs(twelve) != 3) << 10)")) == 1);
    check_error(outcome("row.at(n)"), errc::kernel_fault, "trap");
    check_error(outcome("(n == 12 ? std::nullopt : std::optional(1)).value()"), errc::kernel_fault,
                "trap");
  }

  TEST_CASE_FIXTURE(with_a_node, "host code behind a constexpr function is refused by name") {
    const auto outcome = [&](const std::string& start, const std::string& value) {
      const auto text = start + "\nconstexpr int at(int i) { return i < 0 ? 0 : " + value +
                        "; }\n__global__ void k(int* out) { *out = at(*out + 1); }";
      return run(client.compile(text + with_main).entry("k"));
    };
    const std::string table = "constexpr int T[] = {5, 6};";
    check_error(outcome(table + "__device__ int other(int T) { return T; }", "T[i]"),
                errc::compile_failed,
                "kernel.cu(2): error: device code calls at(int), which uses the host variable T;");
    check_error(outcome("struct s { static " + table + " };", "s::T[i]"), errc::compile_failed,
                "host variable s::T;");
    check_error(outcome("int f(int);", "f(i)"), errc::compile_failed, "host function f(int)");
    check_error(outcome("", "rand()"), errc::compile_failed, "host function rand");
    check_error(outcome("", "throw 1"), errc::compile_failed, "at(int), which can throw");
    check_error(outcome("#include <string_view>", R"(std::wstring_view(L"ab" + i).size())"),
                errc::compile_failed, "kernel.cu(2): error: device code calls std::char_traits");
    CHECK(must(outcome("#include <cub/device/device_scan.cuh>",
                       "cudaErrorInvalidValue + wchar_t(i)")) == 2);
    CHECK(must(outcome("__device__ " + table, "T[i] + sqrtf(i * 4)")) == 8);
  }

  TEST_CASE_FIXTURE(with_a_node, "source text reaches none of the client's files through nvcc") {
    const scratch_dir dir;
    const auto include = "#include \"" + dir.write("own.txt", "private_word\n").string() + "\"\n";
    for (const auto& text : {include, include + with_main}) {
      const auto built = client.compile(text).ready().get();
      check_error(built, errc::compile_failed);
      CHECK(built.error().message.find("private_word") == std::string::npos);
    }
  }

  TEST_CASE_FIXTURE(with_a_node, "a branch for the host's system is taken, wherever nvcc can") {
    const auto branch = [&](const std::string& test, const std::string& header, bool use_nvcc) {
      const source code{"#if " + test + "\n#include <" + header +
                        ">\n#define TAKEN 1\n#else\n#define TAKEN 2\n#endif\n"
                        "__global__ void k(int* out) { *out = TAKEN; }"};
      return must(run(client.compile(code, {.use_nvcc = use_nvcc}).entry("k")));
    };
    CHECK(branch("__has_include(<vector>)", "vector", true) == 1);
    CHECK(branch("__has_include(<vector>)", "vector", false) == 2);
    CHECK(branch("__has_include(<sys/utsname.h>)", "sys/utsname.h", true) == 1);
    CHECK(branch("__has_include(<windows.h>)", "windows.h", true) == 2);
    CHECK(branch("__has_include(<windows.h>)", "windows.h", false) == 2);
    CHECK(branch("defined(__linux__)", "unistd.h", true) == 1);
    CHECK(branch("defined(__linux__)", "absent.h", true) == 2);
  }

  TEST_CASE_FIXTURE(with_a_node, "what NVRTC would pass over goes to nvcc, also without warnings") {
    for (const std::string five :
         {"#define PACKED __attribute__((packed))\nstruct s { char c; int i; } PACKED;",
          "struct [[gnu::packed]] s { char c; int i; };", R"(using s = char['\e' - 22];)",
          "#define N 5\n#pragma push_macro(\"N\")\n#undef N\n#define N 1\n"
          "#pragma pop_macro(\"N\")\nusing s = char[N];",
          "#include <type_traits>\n#include <utility>\nstruct in { std::pair<int, int> both; };\n"
          "using s = char[5 + std::is_trivially_copyable_v<in>];"}) {
      CAPTURE(five);
      const source code{.text = five + "\n__global__ void k(int* out) { *out = sizeof(s); }",
                        .options = {.flags = {"-w"}}};
      CHECK(must(run(client.compile(code).entry("k"))) == 5);
    }
  }

  TEST_CASE_FIXTURE(with_a_node, "Latin-1 passes in a comment, and not in a literal") {
    const std::string start = "// \xe9\xff\n#if 0\n\"\xe9\" isn't used\n#endif\n"
                              "__global__ void k(int* out) { *out = ";
    for (const bool by_nvcc : {false, true}) {
      const auto value_of = [&](const std::string& literal) {
        const source code{start + literal + "; }" + (by_nvcc ? with_main : "")};
        return run(client.compile(code, {.use_nvcc = by_nvcc}).entry("k"));
      };
      CHECK(must(value_of("sizeof \"é\"")) == 3);
      for (const char* literal : {"'\xe9'", "*R\"(\xff)\""}) {
        check_error(value_of(literal), errc::compile_failed,
                    by_nvcc ? "kernel.cu(5): error: invalid multibyte"
                            : "kernel.cu(5): error: a literal holds bytes that are not UTF-8");
      }
    }
  }

  TEST_CASE_FIXTURE(with_a_node, "of linked files, only those that need nvcc go to it") {
    const auto file = [](const std::string& name, const std::string& includes) {
      return source_file{includes + "__device__ int " + name +
                             "() {\n#ifdef __CUDACC_RTC__\nreturn 1;\n#else\nreturn 2;\n#endif\n}",
                         name + ".cu"};
    };
    const source code{.text = "#include \"all.h\"\n"
                              "__global__ void k(int* out) { *out = 100 * a() + 10 * b() + c(); }",
                      .options = {.headers = {{"all.h", "__device__ int a(), b(), c();"}}},
                      .linked = {file("a", "#include <unistd.h>\n"), file("b", ""),
                                 file("c", "#include <time.h>\n")}};
    CHECK(must(run(client.compile(code).entry("k"))) == 212);
  }

  TEST_CASE_FIXTURE(with_a_node, "files with host code are linked too") {
    const auto code = client.compile(linked(with_main), {.entries = {"at<0>"}});
    CHECK(must(run(code.entry("k"))) == 41);
    CHECK(must(run(code.entry("at<0>"))) == 4);
  }
}

} // namespace
} // namespace gpubridge::test
