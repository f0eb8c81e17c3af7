#include <doctest/doctest.h>

#include <gpubridge/gpubridge.hpp>

namespace gb = gpubridge;

namespace {

constexpr auto gather_text = R"(
  struct view { const float* data; int at; };
  __constant__ view last;
  __global__ void gather(float* out, view first, const float* const* rows, const view* views,
                         const float* absent) {
    *out = first.data[first.at] + *rows[1] + views->data[views->at] + *last.data + !absent;
  })";

struct view {
  const float* data = nullptr;
  int at = 0;
};

TEST_CASE("structs, tables and variables hold buffers, and a pointer may be null") {
  const auto cluster = gb::embedded({.devices = {"cpu"}});
  const auto queue = cluster.device().queue();
  const auto program = cluster.compile(gather_text);
  const auto x = queue.upload(std::vector{10.0F, 200.0F});
  const auto out = queue.allocate<int>(1).reinterpret<float>();

  gb::device_struct<view> second({.at = 1});
  second.point(second->data, x);
  queue.assign(program.variable<view>(queue.device(), "last"), second);
  queue.launch(
      program.kernel<float*, view, const float* const*, const view*, const float*>("gather"),
      gb::over(1), out, second, queue.table<float>({nullptr, x}), queue.table(std::vector{second}),
      nullptr);
  CHECK(gb::unwrap(queue.download(out).get()) == std::vector{421.0F});
}

} // namespace
