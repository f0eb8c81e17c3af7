// A source means the same whether NVRTC or the client's nvcc compiles it.

#include <bit>
#include <cmath>
#include <numbers>

#include "client/source/nvcc.hpp"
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
    const auto out = queue.allocate<std::int64_t>(3 * 256);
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
    CHECK(must(run(client.compile(code).entry("used<float>"))) == 753);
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

  TEST_CASE_FIXTURE(with_a_node, "source text reaches none of the client's files through nvcc") {
    const scratch_dir dir;
    const auto include = "#include \"" + dir.write("own.txt", "private_word\n").string() + "\"\n";
    for (const auto& text : {include, include + with_main}) {
      const auto built = client.compile(text).ready().get();
      check_error(built, errc::compile_failed);
      CHECK(built.error().message.find("private_word") == std::string::npos);
    }
  }

  TEST_CASE_FIXTURE(with_a_node, "files with host code are linked too") {
    const auto code = client.compile(linked(with_main), {.entries = {"at<0>"}});
    CHECK(must(run(code.entry("k"))) == 41);
    CHECK(must(run(code.entry("at<0>"))) == 4);
  }
}

} // namespace
} // namespace gpubridge::test
