// Thread block clusters and tensor maps. Only a real GPU of sm_90 or later runs these kernels.

#include <array>

#include "os/text.hpp"
#include "tests/gpu/compiler/compile.hpp"
#include "tests/gpu/conformance/back_end.hpp"
#include "tests/gpu/conformance/lists.hpp"
#include "tests/gpu/cuda/stand_in.hpp"

namespace gpubridge::test {

std::string_view hopper_kernels();

namespace {

bool lacks_sm_90(const device_info& device) {
  std::string_view architecture = device.target.architecture;
  const bool has_it = consume(architecture, "sm_") && leading_number(architecture) >= 90 &&
                      device.model != stand_in::model;
  if (!has_it) {
    MESSAGE("skipped: this needs a real GPU of sm_90 or later, and the device is ", device.model);
  }
  return !has_it;
}

/// Runs the launch by itself, and then in a graph.
void check_both_ways(rig& on, const gpu::launch_operation& launch, const memory_ptr& out,
                     const words& expected) {
  const batch steps{fill_with(out, 0, expected.size(), ~0U), launch};
  must(on.run(steps));
  CHECK((on.download(out) == expected));
  replay_until_graph(*on.device().open_stream(), recorded_list(), steps);
  CHECK((on.download(out) == expected));
}

TEST_SUITE_BEGIN("sm_90");

TEST_CASE("the kernels for clusters and tensor maps compile for sm_90") {
  if (excluded_on_opencl("it is CUDA C++")) {
    return;
  }
  const auto code = compile(std::string(hopper_kernels()), {"sm_90"});
  CHECK((kernel_named(*code, "in_pairs").metadata.extended.cluster == extent{2, 1, 1}));
  CHECK_FALSE(kernel_named(*code, "in_any_cluster").metadata.extended.needs_cluster);
  CHECK(kernel_named(*code, "load_tile").metadata.extended.parameters.at(0).size_bytes == 128);
}

TEST_CASE("the blocks of a cluster read each other's shared memory") {
  rig on(open_back_end);
  if (lacks_sm_90(on.device().info())) {
    return;
  }
  const auto program = on.load(hopper_kernels());
  const memory_ptr out = on.allocate(32);
  auto in_fours = program.launch("in_any_cluster", {8}, {}, out);
  in_fours.cluster = {4};
  check_both_ways(on, in_fours, out, {101, 102, 103, 100, 105, 106, 107, 104});
  auto in_pairs = program.launch("in_pairs", {8}, {}, out);
  in_pairs.cluster = {2};
  check_both_ways(on, in_pairs, out, {101, 100, 103, 102, 105, 104, 107, 106});
}

TEST_CASE("a kernel loads a tile through a tensor map, with zeros beyond the tensor") {
  rig on(open_back_end);
  if (lacks_sm_90(on.device().info())) {
    return;
  }
  constexpr std::size_t columns = 40;
  constexpr std::size_t padded_columns = 48;
  constexpr std::size_t rows = 20;
  const words values = pattern(padded_columns * rows);
  const memory_ptr matrix = on.upload(values);
  const memory_ptr out = on.allocate(512);
  // The address, and the rest of the map's 128 bytes.
  auto launch =
      on.load(hopper_kernels())
          .launch("load_tile", {}, {128}, matrix, std::array<std::byte, 120>{}, 32, 15, out);
  launch.tensors = {{0, dtype::u32, {{columns, rows}, {16, 8}, {padded_columns * 4}, {1, 1}}}};
  words expected(128);
  for (std::size_t index = 0; index < expected.size(); ++index) {
    const std::size_t column = 32 + index % 16;
    const std::size_t row = 15 + index / 16;
    expected[index] = column < columns && row < rows ? values[row * padded_columns + column] : 0;
  }
  check_both_ways(on, launch, out, expected);
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
