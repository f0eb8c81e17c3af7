#include <algorithm>

#include <gpubridge/code_file.hpp>

#include "tests/node/api/nodes.hpp"
#include "tests/support/sanitizer.hpp"

using namespace gpubridge;
using namespace gpubridge::test;

namespace {

struct with_a_cluster {
  /// What a kernel leaves in one zeroed int.
  int run(const any_kernel& code) const {
    const auto queue = client.device().default_queue();
    const auto out = queue.allocate<int>(1);
    queue.launch(kernel<int*>(code), {}, out);
    return must(queue.download(out).get()).at(0);
  }

  test_nodes nodes;
  cluster client = by_each_route(nodes);
};

constexpr auto several = R"(
  namespace ns { template <class T, int N> __global__ void fill(int* out) { *out = sizeof(T) * N; } }
  __global__ void plain(int* out) { *out = 1; }
  __global__ void twin(int* out) { *out = 2; }
  __global__ void twin(float* out) { *out = 3; }
  extern "C" __global__ void unmangled(int* out) { *out = 4; })";

constexpr auto with_variables = R"(
  __constant__ int factors[2] = {2, 3};
  __device__ int total;
  __global__ void add(int* out) { *out = total += factors[1]; }
  template <int N> __global__ void peek(int* out) { *out = total + N; })";

} // namespace

TEST_CASE_FIXTURE(with_a_cluster, "kernels go by their C++ names") {
  const auto program = client.compile(several);
  CHECK(run(program.entry("plain")) == 1);
  CHECK(run(program.entry("twin(int*)")) == 2);
  CHECK(run(program.entry("unmangled")) == 4);
  CHECK(run(program.entry("ns::fill<float, 256>")) == 1024);
  check_error(program.entry("twin").ready().get(), errc::ambiguous_entry, "twin(float*)");
  check_error(program.entry("absent").ready().get(), errc::entry_not_found, "plain");
  check_error(program.entry("").ready().get(), errc::empty_entry);
  CHECK_FALSE(program.entry("ns::fill<nonsense, 1>").ready().get().has_value());
  CHECK(run(program.entry("ns::fill<char, 3>")) == 3);
}

TEST_CASE_FIXTURE(with_a_cluster, "each way for a source to be wrong has its own error") {
  check_error(client.compile(" \n").ready().get(), errc::empty_source);
  check_error(client.compile(source{"kernel void k() {}", "k.cl", language::opencl}).ready().get(),
              errc::unsupported_language, "OpenCL");
  check_error(client.compile(source{"\n\n__global__ void k() { oops; }", "mine.cu"}).ready().get(),
              errc::compile_failed, "mine.cu(3)");
  check_error(client.compile(std::string(40 << 20U, ' ')).ready().get(), errc::limit_exceeded,
              "source_bytes of 16777216");
  CHECK(run(client.compile(several).entry("plain")) == 1);
}

TEST_CASE_FIXTURE(with_a_cluster, "a compiled kernel describes itself") {
  const source code{
      "__global__ void k(int* out) { __shared__ int s[64]; int unused; s[threadIdx.x] = N;\n"
      "__syncthreads(); atomicAdd(out, s[63 - threadIdx.x]); }",
      "k.cu",
      language::cuda,
      {.max_registers = 32, .defines = {"N=4"}}};
  const auto before = std::chrono::system_clock::now();
  const auto built = must(client.compile(code, {.architecture = "sm_90"}).entry("k").ready().get());
  const auto& binary = *built.from.code;
  CHECK(built.info.name == "k");
  CHECK(built.info.symbol == "_Z1kPi");
  CHECK(built.info.metadata.required_shared_memory == 256);
  CHECK(built.info.metadata.uses_atomics);
  CHECK(binary.target.architecture == "sm_90");
  CHECK(binary.options == code.options);
  CHECK(binary.ptx.find(".entry _Z1kPi") != std::string::npos);
  CHECK(binary.binary.at(1) == std::byte{'E'});
  CHECK(binary.resource_report.find("registers") != std::string::npos);
  CHECK(binary.diagnostics.at(0).level == severity::warning);
  CHECK(binary.compiled_at >= before);
  CHECK(binary.compile_time.count() > 0);

  const test_nodes elsewhere;
  const auto again =
      must(elsewhere.embedded().compile(code, {.architecture = "sm_90"}).entry("k").ready().get());
  CHECK(again.id == built.id);
  CHECK(again.info == built.info);
  CHECK(must(client.compile(code).entry("k").ready().get()).id != built.id);
}

TEST_CASE_FIXTURE(with_a_cluster,
                  "a program built for a GPU is built again for the device that runs it") {
  const auto kernel = client.compile(source{several}, {.architecture = "sm_80"}).entry("plain");
  CHECK(must(kernel.warm(client.device()).get()).from.code->target.is_cpu());
  CHECK(run(kernel) == 1);
}

TEST_CASE_FIXTURE(with_a_cluster, "saved code loads and runs again") {
  const scratch_dir folder;
  const auto built =
      must(client.compile(source{several}, {{"ns::fill<short, 2 * 4>"}}).ready().get());
  must(save(*built.code, folder.path() / "saved"));
  const auto loaded = client.compile(must(read_source(folder.path() / "saved")));
  CHECK(run(loaded.entry("plain")) == 1);
  CHECK(run(loaded.entry("ns::fill<short, 2 * 4>")) == 16);
}

TEST_CASE_FIXTURE(with_a_cluster, "local headers travel with their source") {
  auto code = [] {
    const scratch_dir folder;
    folder.write("my kernels/inc/value.h", "#define VALUE 17\r\n");
    return must(read_source(
        folder.write("my kernels/k.cu",
                     "#include \"inc/value.h\"\n__global__ void k(int* out) { *out = VALUE; }")));
  }();
  CHECK(run(client.compile(std::move(code)).entry("k")) == 17);
}

TEST_CASE_FIXTURE(with_a_cluster,
                  "each program has its own variables, which the host reads and writes") {
  const auto device = client.device();
  const auto queue = device.default_queue();
  const auto first = client.compile(source{with_variables}, {{"peek<100>"}});
  const auto second = client.compile(source{with_variables}, {{"peek<100>"}});
  CHECK(must(queue.download(first.variable<int>(device, "factors", 2)).get()) == std::vector{2, 3});
  queue.write(first.variable<int>(device, "factors", 2), shared_bytes(std::vector{0, 10}));
  CHECK(run(first.entry("add")) == 10);
  CHECK(run(first.entry("add")) == 20);
  CHECK(run(second.entry("add")) == 3);
  CHECK(run(first.entry("peek<100>")) == 120);
  CHECK(must(queue.download(first.variable<int>(device, "total")).get()).at(0) == 20);

  check_error(first.entry("peek<1>").ready().get(), errc::invalid_argument,
              "build_request::entries");
  check_error(first.variable<int>(device, "sum").ready().get(), errc::entry_not_found, "total");
  check_error(device.queue().download(first.variable<int>(device, "factors", 3)).get(),
              errc::out_of_range);
}

TEST_CASE_FIXTURE(with_a_cluster, "constants, and variables that no kernel uses, are not state") {
  constexpr auto text = R"(
    constexpr int base = 40;
    __device__ int note = 7;
    template <int N> __global__ void offset(int* out) { *out = base + N; })";
  const auto device = client.device();
  const auto queue = device.default_queue();
  const auto first = client.compile(text);
  const auto second = client.compile(text);
  CHECK(run(first.entry("offset<2>")) == 42);

  queue.fill(first.variable<int>(device, "note"), 8);
  CHECK(must(queue.download(first.variable<int>(device, "note")).get()).at(0) == 8);
  CHECK(must(queue.download(second.variable<int>(device, "note")).get()).at(0) == 7);
}

TEST_CASE_FIXTURE(with_a_cluster, "validation gives a verdict and launches nothing") {
  const auto program = client.compile(R"(
    __global__ void fine() { int unused; __trap(); }
    __global__ void textured(cudaTextureObject_t t, float* out) { *out = tex1Dfetch<float>(t, 0); })");
  const auto device = client.device();
  const auto fine = must(program.entry("fine").validate(device).get());
  CHECK(fine.is_valid);
  CHECK(fine.warnings.at(0).line == 2);

  const auto textured = must(program.entry("textured").validate(device).get());
  CHECK_FALSE(textured.is_valid);
  CHECK(textured.unsupported.at(0).find("tex") != std::string::npos);
  check_error(program.entry("textured").ready().get(), errc::unsupported, "tex");

  CHECK(must(program.entry("fine").best_device().get()).info().name == "cpu");
  check_error(program.entry("textured").best_device().get(), errc::no_device, "textures");

  const auto broken =
      must(client.compile("\n__global__ void k() { oops; }").entry("k").validate(device).get());
  CHECK_FALSE(broken.is_valid);
  CHECK(broken.errors.at(0).line == 2);
  CHECK_FALSE(must(program.entry("absent").validate(device).get()).is_valid);
}

TEST_CASE_FIXTURE(with_a_cluster,
                  "disposing a kernel touches no other handle and no launch already made") {
  const auto program = client.compile(several);
  const auto mine = program.kernel<int*>("plain");
  const auto theirs = program.entry("plain");
  const auto queue = client.device().queue();
  const auto out = queue.allocate<int>(1);
  queue.launch(mine, {}, out);
  CHECK_FALSE(mine.is_disposed());
  mine.dispose();
  mine.dispose();
  CHECK(mine.is_disposed());
  CHECK(must(queue.download(out).get()).at(0) == 1);
  CHECK(run(theirs) == 1);

  check_error(mine.ready().get(), errc::disposed, "plain");
  check_error(mine.validate(client.device()).get(), errc::disposed);
  queue.launch(mine, {}, out);
  check_error(queue.flush().get(), errc::disposed);
}

TEST_CASE_FIXTURE(with_a_cluster,
                  "a queue hears its kernels' text in order, and before they fail") {
  const auto say = client
                       .compile(R"(
    __global__ void say(int line) { printf("line %d\n", line); assert(line < 99); })")
                       .kernel<int>("say");
  const auto queue = client.device().queue();
  const auto heard = std::make_shared<std::string>();
  queue.on_output([heard](std::string_view text) { *heard += text; });
  std::string expected;
  for (int line = 0; line < 99; ++line) {
    queue.launch(say, {}, line);
    expected += "line " + std::to_string(line) + '\n';
  }
  must(queue.flush().get());
  CHECK(*heard == expected);
  queue.launch(say, {}, 99);
  check_error(queue.flush().get(), errc::kernel_fault, "failed the assertion 'line < 99'");
  CHECK(*heard == expected + "line 99\n");
}

// It downloads a count while kernels add to it, which ThreadSanitizer calls a race.
TEST_CASE("a client that is too slow for its kernels' text keeps its connection" *
          doctest::skip(is_thread_sanitized)) {
  const test_nodes nodes(1);
  const auto slow = nodes.connect();
  const auto queue = slow.device().queue();
  const auto shout = slow.compile(R"(
    __global__ void shout(int* count) { printf("%4096d", 0); atomicAdd(count, 1); })")
                         .kernel<int*>("shout");
  const auto count = queue.allocate<int>(1);
  const buffer<int> watched(nodes.connect().adopt(queue.share(count)));
  const auto watcher = watched.device().queue();
  must(watcher.download(watched).get());

  constexpr int launches = 80;
  constexpr int threads = 2000;
  std::atomic<bool> is_over = false;
  std::atomic<bool> heard_of_gap = false;
  queue.on_output([&](std::string_view text) {
    is_over.wait(false);
    heard_of_gap = heard_of_gap || text.find("dropped") != std::string_view::npos;
  });
  queue.replay(slow.device().record<>([&](const recorder& list) {
    for (int launch = 0; launch < launches; ++launch) {
      list.launch(shout, {{threads / 100}, {100}}, count);
    }
  }));
  auto flushed = queue.flush();
  eventually([&] { return must(watcher.download(watched).get()).at(0) == launches * threads; });
  is_over = true;
  is_over.notify_all();
  must(flushed.get());
  CHECK(heard_of_gap);
}

TEST_CASE_FIXTURE(with_a_cluster, "a download's deadline stops the kernel that it waits for") {
  const auto endless =
      client.compile("__global__ void k(volatile int* n) { while (true) *n = 1; }");
  const auto device = client.device();
  {
    const auto queue = device.queue();
    const auto started = queue.allocate<int>(1);
    queue.launch(endless.kernel<int*>("k"), {}, started);
    eventually([&] { return must(device.queue().download(started).get()).at(0) == 1; });
    check_error(queue.download(started).within(std::chrono::milliseconds(10)).get(),
                errc::timed_out);
  }
  // No buffer is freed under a kernel that still runs.
  eventually([&] { return must(device.memory().get()).own_buffers == 0; });
}

TEST_CASE_FIXTURE(with_a_cluster, "a native handle exists only in the device's own process") {
  const auto handle = client.compile(several).entry("plain").native_handle(client.device()).get();
  if (client.device().info().node == "embedded") {
    CHECK(must(handle) != nullptr);
  } else {
    check_error(handle, errc::unsupported, "in this process");
  }
}

TEST_CASE_FIXTURE(with_a_cluster, "captured code runs, and its errors point at this file") {
  GPUBRIDGE_KERNEL(captured, (std::int32_t* out), {
    const std::size_t parts[] = {40, 2}; // Commas and comments are fine.
    *out = parts[0] + parts[1] + EXTRA;
  });
  static_assert(std::is_same_v<decltype(client.compile(captured)), kernel<std::int32_t*>>);
  CHECK(run(client.compile(captured, {.defines = {"EXTRA=100"}})) == 142);

  const auto place = "program_test.cpp(" + std::to_string(__LINE__ + 1) + ")";
  GPUBRIDGE_KERNEL(broken, (), { oops; });
  check_error(client.compile(broken).ready().get(), errc::compile_failed, place);
}

TEST_CASE_FIXTURE(with_a_cluster, "host machine code is refused, even the CPU device's own") {
  const auto object = must(client.compile(several).ready().get()).code->binary;
  const std::string text(reinterpret_cast<const char*>(object.data()), object.size());
  REQUIRE(text.starts_with("\177ELF"));
  const auto queue = client.device().queue();
  queue.launch(client.compile({.text = text, .written_in = language::binary}).kernel<int*>("plain"),
               {}, queue.allocate<int>(1));
  check_error(queue.flush().get(), errc::invalid_argument, "holds no device code");
}
