// Clusters and tensor maps, from the public API down to the driver's calls. What kernels do with
// them takes a real GPU, and is in the conformance suite.

#include <array>

#include "actors/device/launch_check.hpp"
#include "tests/gpu/conformance/own_process.hpp"
#include "tests/gpu/cuda/stand_in_rig.hpp"
#include "tests/node/api/nodes.hpp"

namespace gpubridge::test {
namespace {

using stand_in::tensor_record;

constexpr auto plain_kernels = R"(
  #include <cuda.h>
  __global__ void count(unsigned* blocks) { if (threadIdx.x == 0) atomicAdd(blocks, 1); }
  // The stand-in's maps start with the tensor's address.
  __global__ void look(int add, const __grid_constant__ CUtensorMap map, unsigned long long* out) {
    for (int i = 0; i < 16; ++i) out[i] = map.opaque[i];
    out[0] = *(const float*)map.opaque[0] + add;
  })";

constexpr auto cluster_kernels = R"(
  __global__ void __cluster_dims__(2, 2) in_squares(unsigned* blocks) { atomicAdd(blocks, 1); }
  __global__ void __cluster_dims__() in_any(unsigned* blocks) { atomicAdd(blocks, 1); }
  __global__ void __launch_bounds__(64, 1, 4) in_few(unsigned* blocks) { atomicAdd(blocks, 1); })";

bool ran_on_sm_90() {
  return ran_in_own_process({"GPUBRIDGE_TEST_BACK_END=cuda", "GPUBRIDGE_STAND_IN_ARCHITECTURE=90"});
}

std::uint64_t clusters() {
  return stand_in_function<decltype(stand_in_clusters)>("stand_in_clusters")();
}

/// Replays until one replay has launched no single kernel.
template <class Replay>
void until_graph(const queue& commands, Replay replay) {
  eventually([&] {
    const std::uint64_t singles = calls("cuLaunchKernel") + calls("cuLaunchKernelEx");
    replay();
    must(commands.flush().get());
    return calls("cuLaunchKernel") + calls("cuLaunchKernelEx") == singles;
  });
}

TEST_CASE("a launch has the cluster that it or its kernel asks for, in a list too") {
  if (ran_on_sm_90()) {
    return;
  }
  test_nodes nodes;
  const auto client = by_each_route(nodes);
  const auto count = client.compile(plain_kernels).kernel<unsigned*>("count");
  const auto program = client.compile(cluster_kernels);
  const auto in_squares = program.kernel<unsigned*>("in_squares");
  const auto in_any = program.kernel<unsigned*>("in_any");
  const auto in_few = program.kernel<unsigned*>("in_few");
  const auto commands = client.device().queue();
  const auto blocks = commands.allocate<unsigned>(1);
  const auto check_runs = [&](const kernel<unsigned*>& code, const launch_shape& shape,
                              unsigned wanted_blocks, std::uint64_t wanted_clusters) {
    const auto list = client.device().record([&](const recorder& steps) {
      steps.fill(blocks, 0);
      steps.launch(code, shape, blocks);
    });
    until_graph(commands, [&] { commands.replay(list); });
    const std::uint64_t before = clusters();
    commands.replay(list);
    commands.launch(code, shape, blocks);
    CHECK(must(commands.download(blocks).get())[0] == 2 * wanted_blocks);
    CHECK(clusters() - before == 2 * wanted_clusters);
  };
  check_runs(count, {.grid = {8, 3}, .cluster = {4, 3}}, 24, 2);
  check_runs(count, {.threads = 1, .cluster = {4}}, 4, 1);
  check_runs(in_squares, {.grid = {4, 6}}, 24, 6);
  check_runs(in_squares, {.grid = {2, 2}, .cluster = {2, 2}}, 4, 1);
  check_runs(in_any, {.grid = {6}, .cluster = {2}}, 6, 3);

  const auto check_refused = [&](const kernel<unsigned*>& code, const launch_shape& shape,
                                 std::string_view reason) {
    const auto victim = client.device().queue();
    victim.launch(code, shape, blocks);
    check_error(victim.flush().get(), errc::invalid_launch, reason);
  };
  check_refused(count, {.grid = {6}, .cluster = {4}},
                "cluster 4x1x1 does not divide the grid 6x1x1");
  check_refused(count, {.grid = {32}, .cluster = {32}}, "does not have 1 to 16 blocks");
  check_refused(count, {.grid = {4}, .cluster = {0}}, "does not have 1 to 16 blocks");
  check_refused(count, {.grid = {4}, .cluster = {65'536, 65'536}}, "does not have 1 to 16 blocks");
  check_refused(in_few, {.grid = {8}, .cluster = {8}}, "does not have 1 to 4 blocks");
  check_refused(in_squares, {.grid = {2, 3}}, "does not divide the grid");
  check_refused(in_squares, {.grid = {4}, .cluster = {4}}, "not its __cluster_dims__ of 2x2x1");
  check_refused(in_any, {.grid = {4}}, "leaves the size of a cluster to the launch");
}

TEST_CASE("the node encodes a tensor map from a layout and a buffer, in a list too") {
  if (ran_on_sm_90()) {
    return;
  }
  test_nodes nodes;
  const auto client = by_each_route(nodes);
  const auto look = client.compile(plain_kernels).kernel<int, tensor_map, tensor_record*>("look");
  const auto commands = client.device().queue();
  const auto out = commands.allocate<tensor_record>(1);
  std::vector<float> values(4 + 3 * 48 + 40);
  values[4] = 100;
  // It alone keeps the buffer.
  const tensor_map padded(commands.upload(values).slice(4, 3 * 48 + 40),
                          {.sizes = {40, 4},
                           .box = {16, 2},
                           .strides_bytes = {192},
                           .steps = {1, 2},
                           .swizzle = tensor_swizzle::bytes_64,
                           .promotion = tensor_promotion::bytes_256,
                           .fills_with_nan = true});
  const auto check_padded = [&](unsigned add) {
    const tensor_record seen = must(commands.download(out).get())[0];
    CHECK(seen.address == 100 + add);
    CHECK(seen.rank == 2);
    CHECK((seen.sizes == decltype(seen.sizes){40, 4}));
    CHECK(seen.strides_bytes[0] == 192);
    CHECK((seen.box == decltype(seen.box){16, 2}));
    CHECK((seen.steps == decltype(seen.steps){1, 2}));
    CHECK(seen.type == CU_TENSOR_MAP_DATA_TYPE_FLOAT32);
    CHECK(seen.swizzle == CU_TENSOR_MAP_SWIZZLE_64B);
    CHECK(seen.promotion == CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
    CHECK(seen.fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA);
  };
  commands.launch(look, {}, 1, padded, out);
  check_padded(1);
  const auto list = client.device().record<int>([&](const recorder& steps, slot<int> add) {
    steps.fill(out.reinterpret<int>(), 0);
    steps.launch(look, {}, add, padded, out);
  });
  int add = 1;
  until_graph(commands, [&] { commands.replay(list, ++add); });
  check_padded(add);

  const tensor_map dense(commands.allocate<bfloat16>(8 * 3 * 2), {{8, 3, 2}, {8, 1, 1}});
  commands.launch(look, {}, 5, dense, out);
  const tensor_record seen = must(commands.download(out).get())[0];
  CHECK(seen.address == 5);
  CHECK((seen.strides_bytes == decltype(seen.strides_bytes){16, 48}));
  CHECK((seen.steps == decltype(seen.steps){1, 1, 1}));
  CHECK(seen.type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16);
}

TEST_CASE("a tensor map that is unsound, or leaves its buffer, never reaches the driver") {
  if (ran_on_sm_90()) {
    return;
  }
  const test_nodes nodes(1);
  const auto client = nodes.connect();
  const auto program = client.compile(plain_kernels);
  const auto x = client.device().queue().allocate<float>(64);
  const auto check_refused = [&](const any_buffer& memory, const tensor_layout& layout, errc code,
                                 std::string_view reason) {
    const auto victim = client.device().queue();
    victim.launch(program.kernel<int, tensor_map, void*>("look"), {}, 0, {memory, layout}, nullptr);
    check_error(victim.flush().get(), code, reason);
  };
  constexpr std::uint64_t most = std::uint64_t{1} << 32U;
  check_refused(x, {{65}, {4}}, errc::out_of_range,
                "argument 2 of look is a tensor map, but it reaches over at least 260 bytes");
  check_refused(x.slice(0, 63), {{16, 4}, {4, 1}}, errc::out_of_range, "its buffer has 252");
  check_refused(x.slice(4, 64), {{16}, {4}}, errc::out_of_range, "slice");
  check_refused(x, {{4, 2}, {4, 1}, {256}}, errc::out_of_range, "272 bytes");
  // These would wrap around in 64 bits.
  check_refused(x, {{4, (most >> 7U) + 1}, {4, 1}, {most << 7U}}, errc::out_of_range, "reaches");
  check_refused(x, {{most, most, most}, {4, 1, 1}}, errc::out_of_range, "reaches");
  const auto invalid = errc::invalid_argument;
  check_refused(x, {{}, {}}, invalid, "0 dimensions");
  check_refused(x, {{4, 1, 1, 1, 1, 1}, {4, 1, 1, 1, 1, 1}}, invalid, "6 dimensions");
  check_refused(x, {{4, 4}, {4}}, invalid, "needs a box of 2");
  check_refused(x, {{4, 4}, {4, 1}, {16, 64}}, invalid, "but has 2, 2 and 0");
  check_refused(x, {{4, 0}, {4, 1}}, invalid, "a size is not");
  check_refused(x, {{4}, {260}}, invalid, "a size of its box");
  check_refused(x, {{4}, {4}, {}, {9}}, invalid, "a step");
  check_refused(x, {{4}, {3}}, invalid, "a row of its box has 12 bytes");
  check_refused(x, {{6, 2}, {4, 1}}, invalid, "a stride of 24 bytes");
  check_refused(x, {{8, 2}, {4, 1}, {16}}, invalid, "less than the 32");
  check_refused(x, {.sizes = {16}, .box = {16}, .swizzle = tensor_swizzle::bytes_32}, invalid,
                "its swizzle of 32");
  check_refused(x.reinterpret<int>(), {.sizes = {4}, .box = {4}, .fills_with_nan = true}, invalid,
                "i32 has no NaN");
  check_refused(x.reinterpret(dtype::opaque), {{16}, {16}}, invalid, "reinterpret()");
  check_refused(x.slice(1, 8), {{4}, {4}}, invalid, "starts at byte 4");
  check_refused(nullptr, {{4}, {4}}, invalid, "needs a buffer");
  CHECK(calls("cuTensorMapEncodeTiled") == 0);

  const tensor_map sound(x, {{64}, {4}});
  const auto misplaced = client.device().queue();
  misplaced.launch_with(program.entry("count"), {}, std::array<argument, 1>{sound});
  check_error(misplaced.flush().get(), errc::argument_mismatch, "but is a tensor map");
  const auto tabled = client.device().queue();
  check_error(tabled.table_with(std::array<argument, 1>{sound}).ready().get(), invalid,
              "only be the argument of a launch");
}

TEST_CASE("a tensor is checked against the very buffer whose address its map gets") {
  kernel_info kernel;
  kernel.metadata.extended.parameters = {{tensor_map::size_bytes}};
  const messages::launch_argument map{.range = {.size_bytes = tensor_map::size_bytes},
                                      .form = messages::argument_form::has_pointers};
  const auto check = [&](std::vector<messages::pointer_use> pointers, std::uint32_t argument = 0) {
    return actors::check_arguments(kernel, {1,
                                            {},
                                            {map},
                                            bytes(tensor_map::size_bytes),
                                            std::move(pointers),
                                            {{argument, 0, dtype::f32, {{64}, {4}}}}});
  };
  const messages::buffer_range large{2, 0, 256};
  const messages::buffer_range small{3, 0, 4};
  must(check({{0, large}}));
  check_error(check({}), errc::protocol);
  check_error(check({{8, large}, {0, small}}), errc::protocol);
  check_error(check({{0, large}, {4, small}}), errc::protocol);
  check_error(check({{0, large}}, 1), errc::protocol);
}

TEST_CASE("an older GPU and the CPU device say that they have no clusters and no tensor maps") {
  const auto client = embedded();
  const auto program = client.compile(plain_kernels);
  for (const auto& [name, kind] : {std::pair{"cuda:0", "sm_75"}, {"cpu", "the CPU device"}}) {
    const auto where = client.device({.name = name});
    const auto ending = std::string(" need a GPU of sm_90 or later, and ") + name + " is " + kind;
    const auto first = where.queue();
    first.launch(program.kernel<unsigned*>("count"), {.grid = {2}, .cluster = {2}},
                 first.allocate<unsigned>(1));
    check_error(first.flush().get(), errc::unsupported, "thread block clusters" + ending);
    const auto second = where.queue();
    const auto x = second.allocate<float>(64);
    second.launch(program.kernel<int, tensor_map, void*>("look"), {}, 0, {x, {{64}, {4}}}, nullptr);
    check_error(second.flush().get(), errc::unsupported, "tensor maps" + ending);
  }
}

} // namespace
} // namespace gpubridge::test
