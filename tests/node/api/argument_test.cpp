// Null pointers, buffers within structs, tables and variables, and what the check sees through.

#include <complex>

#include "tests/node/api/nodes.hpp"

namespace gpubridge::test {
namespace {

constexpr auto kernels = R"(
  #include <cuComplex.h>
  #include <cuda_bf16.h>
  #include <cuda_fp16.h>
  struct span { const float* data; int size; };
  struct job { char tag; span parts[2]; float* sum; };
  __device__ float sum_of(span s) {
    float sum = 0;
    for (int i = 0; i < s.size; ++i) sum += s.data[i];
    return sum;
  }
  __constant__ span current;
  __global__ void first_or(float* out, const float* in, float other) { *out = in ? *in : other; }
  __global__ void by_struct(job j, float scale) {
    *j.sum = scale * (sum_of(j.parts[0]) + sum_of(j.parts[1])) + j.tag;
  }
  __global__ void by_table(float* out, const float* const* rows, int n) {
    for (int i = 0; i < n; ++i) *out += rows[i] ? *rows[i] : 1000;
  }
  __global__ void by_tables(float* out, float*** planes) { *out = planes[1][0][1]; }
  __global__ void by_spans(float* out, const span* spans) { *out = sum_of(spans[0]) * sum_of(spans[1]); }
  __global__ void by_variable(float* out) { *out = sum_of(current); }
  __global__ void vectors(float* out, const float4* in) { *out = in->w; }
  __global__ void rows(float* out, const float (*in)[2]) { *out = in[1][1]; }
  __global__ void moves(float* out, const uint4* in) { *out = __uint_as_float(in->w); }
  __global__ void complex(float* out, const cuComplex* in) { *out = in[1].y; }
  __global__ void pairs(float* out, const __half2* in) { *out = in->y; }
  __global__ void brain(float* out, __nv_bfloat16 value) { *out = value; }
  __global__ void turn(float* out, cuComplex value) { *out = value.y; }
  __global__ void count(float* out, long n) { *out = n; }
  typedef float real;
  extern "C" __global__ void c_name(real* out, const real* in) { *out = in[3]; }
)";

struct span {
  const float* data = nullptr;
  int size = 0;
};

struct job {
  char tag = 0;
  std::array<span, 2> parts{};
  float* sum = nullptr;
};

device_struct<span> span_of(const buffer<float>& values) {
  device_struct<span> made({.size = static_cast<int>(values.size())});
  made.point(made->data, values);
  return made;
}

struct with_kernels {
  /// What the kernel writes to its first argument.
  result<float> run(const std::string& entry, const std::vector<argument>& rest) const {
    const auto own = device.queue();
    own.wait(queue.barrier());
    own.fill(out, 0.0F);
    std::vector<argument> all{out};
    all.insert(all.end(), rest.begin(), rest.end());
    own.launch_with(code.entry(entry), over_one, all);
    return own.download(out).get().map([](const auto& values) { return values.front(); });
  }

  float answer() const { return must(queue.download(out).get()).front(); }
  buffer<float> floats(std::vector<float> values) const { return queue.upload(std::move(values)); }

  std::uint64_t buffer_count() const {
    must(queue.flush().get());
    return must(device.memory().get()).own_buffers;
  }

  result<void> outcome_of(const std::function<void(const gpubridge::queue&)>& commands) const {
    const auto own = device.queue();
    own.wait(queue.barrier());
    commands(own);
    return own.flush().get();
  }

  const launch_shape over_one{{1}, {1}};
  test_nodes nodes{2};
  cluster client = nodes.connect();
  gpubridge::device device = client.devices().front();
  gpubridge::queue queue = device.queue();
  program code = client.compile(kernels);
  buffer<float> out = floats({0});
};

TEST_SUITE_BEGIN("arguments");

TEST_CASE_FIXTURE(with_kernels, "a pointer may be null") {
  const auto first_or = code.kernel<float*, const float*, float>("first_or");
  queue.launch(first_or, over_one, out, nullptr, 7);
  CHECK(answer() == 7);
  buffer<float> maybe = nullptr;
  queue.launch(first_or, over_one, out, maybe, 8);
  CHECK(answer() == 8);
  queue.replay(device.record<float>([&](const recorder& list, slot<float> other) {
    list.launch(first_or, over_one, out, nullptr, other);
  }),
               9.0F);
  CHECK(answer() == 9);
  CHECK(must(run("first_or", {nullptr, 10.0F})) == 10);
  const auto array = client.scatter(std::vector{0.0F});
  must(client.launch(first_or, array, nullptr, 11).get());
  CHECK(must(array.gather().get()) == std::vector{11.0F});

  check_error(run("count", {nullptr}), errc::argument_mismatch, "must be i64, but is null");
  check_error(run("turn", {maybe}), errc::argument_mismatch, "but is null");
  check_error(device.queue().download(maybe).get(), errc::invalid_argument, "the buffer is null");
  check_error(outcome_of([&](const auto& own) { own.copy(maybe, out); }), errc::invalid_argument,
              "the buffer is null");
  maybe = floats({3});
  queue.launch(first_or, over_one, out, maybe, 8);
  CHECK(answer() == 3);
}

TEST_CASE_FIXTURE(with_kernels, "a struct holds buffers, in a launch and in a list") {
  const auto by_struct = code.kernel<job, float>("by_struct");
  const auto make_job = [&] {
    device_struct<job> made({.tag = 1, .parts = {span{.size = 2}, span{.size = 1}}});
    made.point(made->sum, floats({0}));
    made.point(made->parts[1].data, floats({5, 40}).slice(1, 1));
    made.point(made->parts[0].data, floats({1, 2}));
    made.point(made->sum, out);
    return made;
  };
  queue.launch(by_struct, over_one, make_job(), 2);
  CHECK(answer() == 87);
  {
    const auto list = device.record<float>([&](const recorder& steps, slot<float> scale) {
      steps.launch(by_struct, over_one, make_job(), scale);
    });
    queue.replay(list, 10.0F);
    CHECK(answer() == 431);
  }
  eventually([&] { return buffer_count() == 1; });

  const auto refusal = [&](const std::function<void(device_struct<job>&)>& spoil) {
    auto spoilt = make_job();
    spoil(spoilt);
    return outcome_of([&](const auto& own) { own.launch(by_struct, over_one, spoilt, 1); });
  };
  const auto elsewhere = client.devices().back().queue().allocate<float>(1);
  const auto foreign = nodes.connect().devices().front().queue().allocate<float>(1);
  for (const auto& wrong : {elsewhere, foreign}) {
    check_error(refusal([&](auto& j) { j.point(j->sum, wrong); }), errc::invalid_argument,
                "another device");
  }
  check_error(refusal([&](auto& j) { j.point(j->sum, buffer<float>(queue.allocate<double>(1))); }),
              errc::argument_mismatch, "byte 40 of a struct must be a buffer of f32");
  check_error(refusal([&](auto& j) { j.point(j->sum, out.slice(1, 1)); }), errc::out_of_range);
  check_error(refusal([&](auto& j) { j.point(job{}.sum, out); }), errc::invalid_argument,
              "outside its struct");
}

TEST_CASE_FIXTURE(with_kernels, "a table keeps its buffers for as long as it lives") {
  {
    const auto rows = queue.table<float>({floats({1}), nullptr, floats({0, 20}).slice(1, 1)});
    const auto spans = queue.table(std::vector{span_of(floats({1, 2})), span_of(floats({5}))});
    const auto planes = queue.table<float*>({rows, queue.table<float>({floats({3, 4})})});
    CHECK(buffer_count() == 10);
    queue.launch(code.kernel<float*, const float* const*, int>("by_table"), over_one, out, rows, 3);
    CHECK(answer() == 1021);
    CHECK(must(run("by_table", {rows.slice(2, 1), 1})) == 20);
    CHECK(must(run("by_spans", {spans})) == 15);
    CHECK(must(run("by_tables", {planes})) == 4);

    // It travels in several pieces.
    const auto ones = floats(std::vector(10'000, 1.0F));
    std::vector<buffer<float>> many;
    many.reserve(ones.size());
    for (std::size_t index = 0; index < ones.size(); ++index) {
      many.push_back(ones.slice(index, 1));
    }
    CHECK(must(run("by_table", {queue.table(many), 10'000})) == 10'000);
  }
  eventually([&] { return buffer_count() == 1; });
}

TEST_CASE_FIXTURE(with_kernels, "a table's addresses go nowhere else, and its flaws are told") {
  const auto rows = queue.table<float>({out});
  const auto elsewhere = client.devices().back().queue().allocate<float>(2);
  for (const auto& to : {floats({0, 0}), elsewhere}) {
    check_error(outcome_of([&](const auto& own) { own.copy(rows, to); }), errc::invalid_argument,
                "a table cannot be copied");
  }
  check_error(nodes.connect().adopt(queue.share(rows)).ready().get(), errc::invalid_argument,
              "a table cannot be shared");
  check_error(outcome_of([&](const auto& own) { own.assign(rows, out); }), errc::invalid_argument,
              "a program's variable");
  check_error(run("first_or", {rows, 0.0F}), errc::argument_mismatch,
              "is a table of buffers of f32");
  check_error(run("by_table", {out, 1}), errc::argument_mismatch, "must be a table of buffers");
  check_error(run("by_table", {queue.table<double>({queue.allocate<double>(1)}), 1}),
              errc::argument_mismatch, "is a table of buffers of f64");

  const auto refusal = [&](const std::vector<argument>& entries) {
    const auto own = device.queue();
    const auto table = own.table_with(entries);
    CHECK_FALSE(own.flush().get());
    return run("by_table", {table, 1});
  };
  check_error(refusal({elsewhere}), errc::invalid_argument, "another device");
  check_error(refusal({out, queue.allocate<double>(1)}), errc::argument_mismatch, "f32 and f64");
  check_error(refusal({out, 1}), errc::invalid_argument, "entry 2 of a table has 4 bytes");
  check_error(refusal({queue.allocate<float>(std::size_t{1} << 50U)}), errc::out_of_memory);
  any_buffer chain = out;
  for (int depth = 0; depth < 32; ++depth) {
    chain = queue.table_with(std::array{argument(chain)});
  }
  check_error(refusal({chain}), errc::limit_exceeded, "33 levels");

  nodes.stop(1);
  eventually([&] { return !elsewhere.ready().get(); });
  check_error(refusal({elsewhere}), errc::stale_handle);
}

TEST_CASE_FIXTURE(with_kernels, "a program keeps the buffers that its variables lead to") {
  const auto current = [&] { return code.variable<span>(device, "current"); };
  queue.assign(current(), span_of(floats({1, 2})));
  CHECK(buffer_count() == 2);
  CHECK(must(run("by_variable", {})) == 3);
  // One that does not run takes nothing away.
  CHECK_FALSE(outcome_of([&](const auto& own) {
    // It faults. That would cost a GPU's process, so there it is refused for its shape.
    own.launch_with(code.entry("by_struct"), runs_on_gpu() ? launch_shape{{1}, {2000}} : over_one,
                    std::array<argument, 2>{job{}, 1.0F});
    own.assign(current(), span{});
  }));
  CHECK(buffer_count() == 2);
  CHECK(must(run("by_variable", {})) == 3);
  queue.assign(current(), span_of(floats({7})));
  CHECK(must(run("by_variable", {})) == 7);
  eventually([&] { return buffer_count() == 2; });
  queue.assign(current(), span{});
  eventually([&] { return buffer_count() == 1; });
}

TEST_CASE_FIXTURE(with_kernels, "bounds are checked for buffers in structs and tables" *
                                    doctest::skip(runs_on_gpu())) {
  code = client.compile(source{.text = kernels, .options = {.check_bounds = true}});
  auto overlong = span_of(floats({1, 2}));
  const auto spans = [&] { return queue.table(std::vector{overlong, overlong}); };
  CHECK(must(run("by_spans", {spans()})) == 9);
  overlong->size = 3;
  check_error(run("by_spans", {spans()}), errc::kernel_fault,
              "past the end of a buffer of 8 bytes");
  device_struct<job> whole({.parts = {*overlong, span{}}});
  whole.point(whole->parts[0].data, floats({1, 2}));
  whole.point(whole->sum, out);
  check_error(outcome_of([&](const auto& own) {
                own.launch(code.kernel<job, float>("by_struct"), over_one, whole, 1);
              }),
              errc::kernel_fault, "past the end of argument 1, a buffer of 8 bytes");
}

TEST_CASE_FIXTURE(with_kernels, "one float is read as another only on purpose") {
  const auto singles = floats({1, 2, 3, 4});
  const auto doubles = queue.upload(std::vector{0.0, 2.0}); // Its last word is 2.0F.
  const auto arrays = queue.upload(std::vector{std::array{0.0, 2.0}});
  const auto numbers = queue.upload(std::vector<std::complex<float>>{{1, 2}, {3, 4}});
  for (const std::string entry : {"vectors", "rows", "complex", "c_name"}) {
    CAPTURE(entry);
    CHECK(must(run(entry, {singles})) == 4);
    CHECK(must(run(entry, {numbers})) == 4);
    CHECK(must(run(entry, {singles.reinterpret<std::uint8_t>()})) == 4);
    for (const auto& wrong : std::vector<any_buffer>{doubles, arrays}) {
      check_error(run(entry, {wrong}), errc::argument_mismatch,
                  "must be a buffer of f32, but is a buffer of f64");
      CHECK(must(run(entry, {wrong.reinterpret<float>()})) == 2);
    }
    check_error(run(entry, {queue.allocate<int>(4)}), errc::argument_mismatch, "of i32");
  }
  check_error(run("complex", {queue.allocate<std::complex<double>>(2)}), errc::argument_mismatch,
              "must be a buffer of c64, but is a buffer of c128");
  CHECK(must(run("moves", {singles})) == 4);
  CHECK(must(run("pairs", {queue.upload(std::vector{half{}, half::from(1.5)})})) == 1.5);
  check_error(run("pairs", {queue.allocate<bfloat16>(2)}), errc::argument_mismatch, "of bf16");

  CHECK(must(run("brain", {bfloat16::from(1.5)})) == 1.5);
  CHECK(must(run("brain", {bfloat16::from(2.5).bits})) == 2.5);
  check_error(run("brain", {half::from(1.5)}), errc::argument_mismatch, "must be bf16, but is f16");
  CHECK(must(run("turn", {std::complex(1.0F, 2.0F)})) == 2);
  CHECK(must(run("turn", {std::array{1.0F, 3.0F}})) == 3);
  check_error(run("turn", {2.0}), errc::argument_mismatch, "a vector of 2 f32, but is f64");
  check_error(run("turn", {std::array{1, 2}}), errc::argument_mismatch, "a vector of 2 i32");
  check_error(run("turn", {singles}), errc::argument_mismatch, "a buffer of f32");
  check_error(run("count", {std::complex(1.0F, 2.0F)}), errc::argument_mismatch, "but is c64");
}

} // namespace
} // namespace gpubridge::test
