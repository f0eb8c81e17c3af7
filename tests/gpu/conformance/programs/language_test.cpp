#include <algorithm>
#include <numeric>

#include "tests/gpu/conformance/programs/workbench.hpp"

namespace gpubridge::test {

std::string_view language_kernels();

namespace {

using u32 = std::uint32_t;

template <class... Arguments>
words run_block(std::string_view kernel, extent block, Arguments... arguments) {
  return workbench(language_kernels()).run_block(kernel, block, arguments...);
}

u32 fibonacci(u32 n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

TEST_SUITE_BEGIN("language");

TEST_CASE("lanes meet at shuffles in both arms of a branch") {
  auto expected = tabulate(64, [](u32 i) { return i; });
  for (int turn = 0; turn < 3; ++turn) {
    expected = tabulate(
        64, [&](u32 i) { return i % 2 == 0 ? expected[i + 1] * 2 : expected[i - 1] + 100; });
  }
  check_same(run_block("shuffle_in_both_arms", {64}), expected);
}

TEST_CASE("shuffles keep to their segments, in warps that run on from row to row") {
  for (const extent block : {extent{96}, extent{12, 8}}) {
    check_same(run_block("shuffle_in_segments", block), tabulate(96, [](u32 i) {
                 return (i % 8 < 3 ? i : i - 3) << 16U | (i / 16 * 16 + i * 5 % 16) << 8U |
                        (i % 4 < 2 ? i + 2 : i);
               }));
  }
}

TEST_CASE("integers of 128 bits divide") {
  check_same(run_block("divide_wide", {240}), tabulate(240, [](u32 i) {
               __extension__ using u128 = unsigned __int128;
               const std::uint64_t seed = (i / 4 + 1) * 0x9e3779b97f4a7c15ULL;
               const u128 a = u128{seed} * ~seed << 1U;
               const u128 b = (a >> (i / 4 * 2 + 3)) + 1'000'000'007;
               const auto answer = static_cast<u32>(i % 4 < 2 ? a / b : a % b);
               return i % 2 == 0 ? answer : 0 - answer;
             }));
}

TEST_CASE("votes count only their members") {
  check_same(run_block("vote_in_groups", {32}), tabulate(32, [](u32 i) {
               return i >= 24 ? 0
                              : 0x249U << i % 3 | u32{i % 3 != 1} << 24U | u32{i % 3 == 2} << 25U;
             }));
}

TEST_CASE("a barrier counts and waits for only the threads that have not exited") {
  check_same(run_block("count_at_barrier", {128}),
             tabulate(128, [](u32 i) { return i < 70 ? 2401U : 0; }));
}

TEST_CASE("threads can wait for each other, within a warp and between warps and blocks") {
  workbench on(language_kernels());
  const auto total = on.allocate(4);
  on.launch("take_lock", {8}, {50}, on.allocate(4), total);
  CHECK(on.download(total)[0] == 400 * 399 / 2);

  check_same(run_block("wait_for_later_warp", {100}),
             tabulate(100, [](u32 i) { return (99 - i) * 2; }));

  const auto chain = on.allocate(500 * 4);
  on.launch("wait_for_earlier_block", {500}, {1}, chain);
  check_same(on.download(chain), tabulate(500, [](u32 i) { return i * 3 + 3; }));
}

TEST_CASE("each atomic does what it says") {
  workbench on(language_kernels());
  const auto out = on.allocate(7 * 4);
  const auto sum = on.allocate(8);
  on.launch("use_each_atomic", {}, {64}, out, sum);
  check_same(on.download(out), {2016, u32(-58), 63, 0xfffff, 64, 4, 6});
  CHECK(on.download<double>(sum)[0] == 16);
}

TEST_CASE("each thread has its own local arrays") {
  constexpr u32 place = 11;
  check_same(run_block("index_local_arrays", {35, 2}, place), tabulate(70, [](u32 i) {
               const auto at = [&](u32 j) { return (j + 74 - i) % 37 * 3 + u32{j == place}; };
               return (at(i * 5 % 37) + at(place)) * 0x100401;
             }));
}

TEST_CASE("a call takes structs, and pointers that differ in their space from lane to lane") {
  check_same(run_block("call_with_any_pointer", {64}), tabulate(64, [](u32 i) {
               return (1000 * (i % 3 + 1) + 1 + i) * 3 + 1 + u32{i % 3 == 1};
             }));
}

TEST_CASE("variables start with their initial values and addresses") {
  check_same(run_block("read_variables", {6}), {102, 103, 105, 107, 89, 100});
}

TEST_CASE("accesses of every width move the bytes of active lanes, and no others") {
  workbench on(language_kernels());
  constexpr u32 count = 77;
  const auto in = on.upload(pattern(512));
  const auto source = on.download<std::byte>(in);
  for (const auto& [kernel, size] : {std::pair{"copy_char", 1U},
                                     {"copy_uchar4", 4},
                                     {"copy_short2", 4},
                                     {"copy_float2", 8},
                                     {"copy_float3", 12},
                                     {"copy_uint4", 16},
                                     {"copy_double2", 16}}) {
    const std::string_view name = kernel;
    CAPTURE(name);
    bytes forwards(2048);
    bytes backwards(2048);
    for (u32 i = 0; i < count * size; ++i) {
      forwards[i] = backwards[(count - 1 - i / size) * size + i % size] = source[i];
    }
    for (const extent block : {extent{64}, extent{16, 4}}) {
      const auto straight = on.allocate(2048);
      const auto reversed = on.allocate(2048);
      on.launch(name, {2}, block, in, straight, reversed, count);
      CHECK((on.download<std::byte>(straight) == forwards));
      CHECK((on.download<std::byte>(reversed) == backwards));
    }
  }
}

TEST_CASE("the last block to finish sees what all the others wrote") {
  workbench on(language_kernels());
  constexpr u32 blocks = 300;
  const auto total = on.zeros(1);
  const auto finished = on.zeros(1);
  for (int turn = 0; turn < 2; ++turn) {
    on.launch("sum_in_last_block", {blocks}, {40}, total, on.zeros(blocks), finished);
  }
  CHECK(on.download(total)[0] == blocks * (blocks + 1));
}

TEST_CASE("a loop may have two ways in") {
  check_same(run_block("enter_loop_twice", {50}), tabulate(50, [](u32 i) {
               u32 hash = i % 3 == 0 ? 0 : i;
               for (u32 left = i % 7 + 1; left > 0; --left) {
                 hash = (left == i % 7 + 1 && i % 3 == 0 ? hash : hash * 3 + 1) ^ left;
               }
               return hash;
             }));
}

TEST_CASE("threads recurse to different depths, alone and through each other") {
  check_same(run_block("recurse", {15, 3}), tabulate(45, [](u32 i) {
               const u32 depth = i % 6;
               return fibonacci(i % 12) * 1000 + depth * (depth + 1) / 2 * 10 + i % 9 % 2;
             }));
}

TEST_CASE("each thread calls the function or the virtual method that it picks") {
  check_same(run_block("call_through_pointers", {70}), tabulate(70, [](u32 i) {
               const u32 called = words{i * 2, i * i, fibonacci(i % 10)}[i % 3];
               return called + (i % 2 == 0 ? i * i : i * 3) * 10'000;
             }));
}

TEST_CASE("a warp meets at a shuffle and a block at a barrier within a recursion") {
  check_same(run_block("meet_in_recursion", {64}), words(64, 63 * 64 / 2));
}

TEST_CASE("named barriers pair off parts of a block") {
  check_same(run_block("hand_over", {128}),
             tabulate(128, [](u32 i) { return i < 64 ? 0 : (i - 64) * 10 + 6; }));
}

TEST_CASE("threads of a warp that stay together may share memory without a barrier") {
  if (excluded_on_gpus("older code counts on it, but recent GPUs do not promise it")) {
    return;
  }
  workbench on(language_kernels());
  const auto links = random_words(64, 64);
  check_same(on.run_block("chase_in_step", {32}, on.put(links)), tabulate(32, [&](u32 i) {
               u32 at = i ^ 1U;
               for (u32 left = links[at]; left > 0; --left) {
                 at = links[links[at]];
               }
               return at;
             }));
}

TEST_CASE("memory from malloc outlives its launch") {
  workbench on(language_kernels());
  const auto lists = on.allocate(40 * 8);
  on.launch("make_lists", {}, {40}, lists);
  check_same(on.run_block("sum_lists", {40}, lists),
             tabulate(40, [](u32 i) { return i * (i + 1) / 2; }));
}

TEST_CASE("halves and bfloats work through their headers") {
  check_same(run_block("use_halves", {64}),
             tabulate(64, [](u32 i) { return (i * 3 + 1) * 1000 + std::max(i, 20U) + 32; }));
}

TEST_CASE("debug builds and unoptimised ones give the same answers") {
  rig on(open_back_end);
  const auto program = on.load(source{
      .text = std::string(language_kernels().substr(0, language_kernels().find("KERNEL vote"))),
      .options = {.optimization = 0, .debug_info = true}});
  const auto out = on.allocate(64 * 4);
  for (const auto* kernel : {"shuffle_in_both_arms", "shuffle_in_segments"}) {
    must(on.run({program.launch(kernel, {}, {64}, out)}));
    check_same(on.download(out), run_block(kernel, {64}));
  }
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
