#include "tests/gpu/conformance/programs/workbench.hpp"

namespace gpubridge::test {

std::string_view async_kernels();

namespace {

using u32 = std::uint32_t;
using u8 = std::uint8_t;

constexpr u32 threads = 96;
constexpr u32 tiles = 5;

void check_libraries(workbench& on) {
  const auto in = random_words(tiles * threads, 1000);
  words sums(threads);
  for (u32 i = 0; i < in.size(); ++i) {
    sums[threads - 1 - i % threads] += in[i];
  }
  for (const std::string_view kernel :
       {"with_primitives", "with_groups", "with_barrier", "with_pipeline"}) {
    CAPTURE(kernel);
    check_same(on.run_block(kernel, {threads}, on.upload(in)), sums);
  }
  constexpr u32 counted[] = {0, 96, 96 + 72, 96 + 72 + 48};
  check_same(on.run_block("dropping_out", {threads}),
             tabulate(threads, [&](u32 i) { return counted[i % 4]; }));
}

TEST_SUITE_BEGIN("copies");

TEST_CASE("memcpy_async, barriers and pipelines, as the device compiles them") {
  workbench on(async_kernels(), 0);
  check_libraries(on);
}

TEST_CASE("memcpy_async, barriers and pipelines, with Ampere's instructions") {
  if (excluded_before(80)) {
    return;
  }
  workbench on(async_kernels(), 80);
  check_libraries(on);
  const auto seen = on.zeros(4);
  on.launch("count_arrivals", {}, {}, seen);
  check_same(on.download(seen), {7, 5, 0, 1});
}

TEST_CASE("cp.async fills what it does not read with zeros") {
  if (excluded_before(80)) {
    return;
  }
  workbench on(async_kernels(), 80);
  const auto check = [&](std::string_view kernel, u32 size, auto bytes_read) {
    CAPTURE(kernel);
    const auto in = tabulate(threads * size, [](u32 i) { return static_cast<u8>(i % 250 + 1); });
    const auto out = on.allocate(in.size());
    on.launch(kernel, {}, {threads}, out, on.put(in));
    CHECK(on.download<u8>(out) == tabulate(in.size(), [&](u32 i) {
            return i % size < bytes_read(i / size) ? in[i] : u8{};
          }));
  };
  check("copy_part_of_4", 4, [](u32 thread) { return thread % 5; });
  check("copy_part_of_16", 16, [](u32 thread) { return thread % 17; });
  check("copy_or_clear_8", 8, [](u32 thread) { return thread % 2 == 0 ? 8U : 0U; });
}

} // namespace
} // namespace gpubridge::test
