#include "tests/node/api/nodes.hpp"

namespace gpubridge::test {
namespace {

source opencl(std::string text, compile_options options = {}) {
  return {std::move(text), "k.cl", language::opencl, std::move(options)};
}

constexpr auto scale_text = R"(
  __kernel void scale(__global float* x, float by, ulong n) {
    if (get_global_id(0) < n) x[get_global_id(0)] *= by;
  })";

/// A node with the CPU device, and one with PoCL's view of the same processor.
struct two_languages {
  two_languages() {
    nodes.add([](node::server_options& node) { node.resources.devices = {"opencl:0"}; });
    must(client.nodes().get());
  }

  queue opencl_queue() const { return client.device({.speaks = language::opencl}).queue(); }

  test_nodes nodes{1};
  cluster client = nodes.connect();
};

TEST_CASE_FIXTURE(two_languages, "OpenCL C runs on a remote device, and is compiled once") {
  const auto program = client.compile(opencl(scale_text));
  const auto queue = opencl_queue();
  const auto x = queue.upload(std::vector{1.0F, 2.0F, 3.0F});
  queue.launch(program.kernel<float*, float, std::size_t>("scale"), over(3), x, 2.0F, x.size());
  CHECK(must(queue.download(x).get()) == std::vector{2.0F, 4.0F, 6.0F});

  nodes.restart(1);
  const auto again = must(nodes.connect(1).compile(opencl(scale_text)).ready().get());
  CHECK(again.cache == cache_level::disk);
  CHECK(again.code->id == must(program.ready().get()).code->id);
}

TEST_CASE_FIXTURE(two_languages, "an OpenCL kernel takes null, structs with buffers and tables") {
  struct view {
    const float* data = nullptr;
  };
  const auto program = client.compile(opencl(R"(
    typedef struct { ulong data; } view;
    float first(view of) { return of.data ? *(__global const float*)of.data : 100; }
    __kernel void add(__global float2* out, view one, __global const view* more) {
      out->x += first(one) + (more ? first(more[1]) : 1000);
    })"));
  const auto add = program.kernel<float*, view, const view*>("add");
  const auto queue = opencl_queue();
  const auto out = queue.allocate<float>(2);
  const auto view_of = [&](float value) {
    device_struct<view> made;
    made.point(made->data, queue.upload(std::vector{0.0F, value}).slice(1, 1));
    return made;
  };
  queue.launch(add, {{1}, {1}}, out, view_of(1), queue.table(std::vector{view_of(2), view_of(30)}));
  must(queue.flush().get());
  queue.launch(add, {{1}, {1}}, out, view{}, nullptr);
  CHECK(must(queue.download(out).get()) == std::vector{1131.0F, 0.0F});
  queue.launch(add, over(1), buffer<float>(queue.allocate<double>(1)), view{}, nullptr);
  check_error(queue.flush().get(), errc::argument_mismatch, "of f32, but is a buffer of f64");
}

TEST_CASE_FIXTURE(two_languages, "a kernel goes only to devices that speak its language") {
  const auto scale = client.compile(opencl(scale_text)).entry("scale");
  const auto cuda = client.compile("__global__ void k() {}").entry("k");
  check_error(scale.warm(client.device({.name = "cpu"})).get(), errc::unsupported_language);
  check_error(cuda.warm(opencl_queue().device()).get(), errc::unsupported_language);
  must(client.compile(opencl(scale_text)).warm().get());

  CHECK(client.device().info().name == "cpu");
  CHECK(client.scatter(std::vector<int>(1'000'000, 1)).shards().size() == 1);
}

TEST_CASE_FIXTURE(two_languages, "diagnostics name the user's file and line, headers included") {
  const auto broken = client.compile(opencl("\n__kernel void k(void) { absent = 1; }"));
  check_error(broken.ready().get(), errc::compile_failed, "k.cl(2)");
  const auto nested = client.compile(
      opencl("#include \"part.h\"\n", {.headers = {{"part.h", "\n\nint f(void) { return y; }"}}}));
  check_error(nested.ready().get(), errc::compile_failed, "part.h(3)");
  check_error(client.compile(opencl(scale_text, {.flags = {"-I/etc"}})).ready().get(),
              errc::invalid_argument, "-I/etc");
}

TEST_CASE_FIXTURE(two_languages, "an include of a file outside the request reveals nothing") {
  const scratch_dir folder;
  const auto secret = folder.write("secret.h", "the_password");
  const auto outcome = client.compile(opencl("#include \"" + secret.string() + "\"")).ready().get();
  check_error(outcome, errc::compile_failed, "secret.h");
  CHECK(outcome.error().message.find("the_password") == std::string::npos);
}

TEST_CASE_FIXTURE(two_languages, "metadata comes from the driver, and launches are held to it") {
  const auto program = client.compile(opencl(R"(
    typedef float real;
    typedef struct { int a; double b; } pair;
    __kernel __attribute__((reqd_work_group_size(WIDTH, 1, 1)))
    void k(__global real* out, real r, pair p) {
      __local float tile[WIDTH];
      tile[get_local_id(0)] = r + p.a + p.b;
      barrier(CLK_LOCAL_MEM_FENCE);
      *out = tile[WIDTH - 1];
    }
    typedef struct { float4 v; float w; } wide;
    __kernel void aligned(wide w) {}
    __kernel void pictured(read_only image2d_t image) {})",
                                             {.defines = {"WIDTH=64"}}));
  const auto kernel = program.entry("k");
  const auto metadata = must(kernel.ready().get()).info.metadata;
  CHECK(metadata.required_shared_memory == 256);
  CHECK(metadata.preferred_block_size == 64);

  struct pair {
    int a;
    double b;
  };
  const auto launch = [&](auto scalar, std::uint32_t block) {
    const auto queue = opencl_queue();
    const auto out = queue.allocate<float>(1);
    const pair fields{2, 4};
    queue.launch_with(kernel, {.block = {block}}, std::array<argument, 3>{out, scalar, fields});
    return queue.download(out).get();
  };
  CHECK(must(launch(1.0F, 64)).at(0) == 7);
  check_error(launch(1.0, 64), errc::argument_mismatch, "f32");
  check_error(launch(1.0F, 128), errc::invalid_launch, "64");

  const auto verdict = must(program.entry("pictured").validate(opencl_queue().device()).get());
  CHECK_FALSE(verdict.is_valid);
  CHECK(verdict.unsupported == std::vector<std::string>{"a parameter of type image2d_t"});
  check_error(program.entry("aligned").warm(opencl_queue().device()).get(), errc::unsupported,
              "aligned to over 8 bytes");
}

} // namespace
} // namespace gpubridge::test
