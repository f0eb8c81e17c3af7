// When new memory is cleared, and when it need not be.

#include <algorithm>

#include "client/queues/step_builder.hpp"
#include "tests/gpu/conformance/lists.hpp"
#include "tests/gpu/conformance/own_process.hpp"
#include "tests/gpu/cuda/stand_in_rig.hpp"
#include "tests/gpu/cuda/trust.hpp"
#include "tests/node/api/nodes.hpp"

namespace gpubridge::test {
namespace {

constexpr std::size_t mib_words = mib / 4;

std::uint64_t zeroed_bytes() {
  return stand_in_function<decltype(stand_in_zeroed_bytes)>("stand_in_zeroed_bytes")();
}

memory_ptr allocate_for(rig& on, gpu::memory_owner owner, std::uint64_t size_bytes) {
  answer<memory_ptr> made;
  on.device().allocate_for(owner, size_bytes, made.callback());
  return must(made.get());
}

memory_ptr for_overwrite(rig& on, gpu::memory_owner owner) {
  memory_ptr made = allocate_for(on, owner, mib);
  made->expect_overwrite();
  return made;
}

std::size_t count_of(const words& values, std::uint32_t wanted) {
  return static_cast<std::size_t>(std::ranges::count(values, wanted));
}

TEST_CASE("an allocation does not wait for a kernel in the hardware queue of the pool's stream") {
  if (ran_in_own_process({"GPUBRIDGE_STAND_IN_SHARED_QUEUES=1", "CUDA_DEVICE_MAX_CONNECTIONS=2"})) {
    return;
  }
  const std::uint64_t before = live_objects();
  rig on(open_first);
  {
    const auto program = on.load();
    const memory_ptr latch = on.upload({0, 0});
    // The pool has the first driver stream, and so the third shares its queue. The second is kept
    // busy until the kernel has that one.
    const auto until_launched = [](void*) {
      await_calls("cuLaunchKernel", 1);
      return result<void>();
    };
    auto briefly = submit(*on.device().open_stream(), {gpu::native_operation{until_launched, {}}});
    auto held = submit(*on.device().open_stream(), {program.launch("hold", {}, {}, latch)});
    must(briefly.get());
    for (std::size_t round = 1; round <= 3; ++round) {
      CHECK(count_of(on.download(on.allocate(round * mib)), 0) == round * mib_words);
    }
    CHECK(calls("cuMemAlloc") == 3);
    CHECK_FALSE(held.arrived());
    on.release(latch);
    must(held.get());
    on.allocate(5 * mib);
    CHECK(calls("cuMemAlloc") == 3);
  }
  on.close();
  CHECK(live_objects() == before);
}

TEST_CASE("streams that use a new buffer at once clear it once, and lose no write") {
  rig on(open_first);
  constexpr std::uint32_t streams = 8;
  for (int round = 0; round < 20; ++round) {
    const memory_ptr fresh = on.allocate(mib);
    const std::uint64_t before = zeroed_bytes();
    std::vector<answer<void>> ends;
    words expected(mib_words);
    for (std::uint32_t index = 0; index < streams; ++index) {
      expected[index] = index + 1;
      ends.push_back(
          submit(*on.device().open_stream(), {write_words(fresh, {index + 1}, index * 4UL)}));
    }
    for (auto& each : ends) {
      must(each.get());
    }
    CHECK((on.download(fresh) == expected));
    CHECK(zeroed_bytes() - before == on.device().footprint_bytes({}, mib));
  }
}

TEST_CASE("a new buffer does not wait for a kernel that is ahead of its use on another stream") {
  rig on(open_first);
  const auto program = on.load();
  const memory_ptr latch = on.new_latch();
  const memory_ptr state = on.allocate(4);
  const auto hold = program.launch("hold", {}, {}, latch);
  trust(hold);
  auto held = submit(*on.device().open_stream(), {hold, program.launch("fold", {}, {}, state, 2U)});
  on.await_held(latch);
  must(on.run({write_words(state, {1})}));
  on.release(latch);
  must(held.get());
  CHECK(on.download(state)[0] == 33);
}

TEST_CASE("a write, fill or copy of a whole buffer leaves only its margins to clear") {
  rig on(open_first);
  const words values = pattern(5 * mib_words);
  const memory_ptr source = on.upload(values);
  for (const gpu::memory_owner owner : {gpu::memory_owner{1}, {2, true}}) {
    const auto check_covers = [&](const auto& make, const words& expected) {
      const memory_ptr fresh = allocate_for(on, owner, 5 * mib);
      const std::uint64_t before = zeroed_bytes();
      must(on.run({make(fresh)}));
      CHECK(zeroed_bytes() - before == on.device().footprint_bytes(owner, 5 * mib) - 5 * mib);
      CHECK((on.download(fresh) == expected));
    };
    check_covers([&](const memory_ptr& to) { return write_words(to, values); }, values);
    check_covers(
        [&](const memory_ptr& to) { return gpu::copy_operation{source, 0, to, 0, 5 * mib}; },
        values);
    check_covers([&](const memory_ptr& to) { return fill_with(to, 0, values.size(), 7U); },
                 words(values.size(), 7));
  }
  const memory_ptr nearly = on.allocate(mib);
  must(on.run({fill_with(nearly, 0, mib_words - 1, 7U)}));
  CHECK(on.download(nearly).back() == 0);
}

TEST_CASE("a buffer whose covering write is cut short is cleared after all") {
  // The first write fails at the second of its three pieces, and the second at its last.
  if (ran_in_own_process({"GPUBRIDGE_STAND_IN_FAIL=cuMemcpyHtoDAsync:1:2,cuMemcpyHtoDAsync:1:5"})) {
    return;
  }
  rig on(open_first);
  for (int round = 0; round < 2; ++round) {
    const memory_ptr fresh = on.allocate(6 * mib);
    check_error(
        submit(*on.device().open_stream(), {write_words(fresh, pattern(6 * mib_words))}).get(),
        errc::internal, "copy from the host");
    CHECK(count_of(on.download(fresh), 0) == 6 * mib_words);
  }
}

TEST_CASE(
    "a kernel that is said to fill a buffer finds there only zeros or its client's own data") {
  rig on(open_first);
  const auto program = on.load();
  constexpr std::uint32_t secret = 0x5ec2e7;
  constexpr gpu::memory_owner client{1};
  const auto leave_secret = [&](gpu::memory_owner owner, bool is_shared) {
    const memory_ptr left = for_overwrite(on, owner);
    must(on.run({fill_with(left, 0, mib_words, secret)}));
    if (is_shared) {
      left->note_shared();
    }
    return left->address();
  };
  // The kernel writes only the first word.
  const auto count_left = [&](const memory_ptr& fresh, std::uint32_t wanted) {
    must(on.run({program.launch("smear", {}, {}, fresh, 0)}));
    return count_of(on.download(fresh), wanted);
  };
  const std::uint64_t address = leave_secret(client, false);

  SUBCASE("its own block is not cleared") {
    const std::uint64_t before = zeroed_bytes();
    CHECK(count_left(for_overwrite(on, client), secret) == mib_words - 1);
    CHECK(zeroed_bytes() == before);
  }
  SUBCASE("unless nothing was said") {
    CHECK(count_left(allocate_for(on, client, mib), 0) == mib_words - 1);
  }
  SUBCASE("or its first use is no kernel") {
    CHECK(count_of(on.download(for_overwrite(on, client)), 0) == mib_words);
  }
  SUBCASE("or another client is to use it") {
    const memory_ptr fresh = for_overwrite(on, client);
    fresh->note_shared();
    CHECK(count_left(fresh, 0) == mib_words - 1);
  }
  SUBCASE("another client's block is cleared") {
    const memory_ptr fresh = for_overwrite(on, {2});
    CHECK(fresh->address() == address);
    CHECK(count_left(fresh, 0) == mib_words - 1);
  }
  SUBCASE("also after it was taken and never used") {
    for_overwrite(on, {2});
    CHECK(count_left(for_overwrite(on, {2}), 0) == mib_words - 1);
  }
  SUBCASE("and so is one that was shared") {
    leave_secret(client, true);
    CHECK(count_left(for_overwrite(on, client), 0) == mib_words - 1);
  }
  SUBCASE("and one that acts for many owners, though it be small") {
    constexpr gpu::memory_owner grains{3, true};
    must(on.run({fill_with(allocate_for(on, grains, 64), 0, 16, secret)}));
    const memory_ptr fresh = allocate_for(on, grains, 64);
    fresh->expect_overwrite();
    CHECK(count_left(fresh, 0) == 15);
  }
}

TEST_CASE("the library's results reuse a remote client's memory uncleared, and no other's") {
  if (ran_in_own_process({"GPUBRIDGE_TEST_BACK_END=cuda"})) {
    return;
  }
  const test_nodes nodes(1);
  const auto second_word = [](const cluster& client, unsigned value, bool is_shared = false) {
    const auto commands = client.device().queue();
    const auto set = client.compile("__global__ void set(int* x, int at, int v) { x[at] = v; }")
                         .kernel<int*, int, int>("set");
    int found = 0;
    {
      const buffer<int> made(client::allocate_for_overwrite(commands, dtype::i32, mib_words));
      commands.launch(set, {}, made, 0, 1);
      found = must(commands.download(made.slice(1, 1)).get())[0];
      commands.launch(set, {}, made, 1, static_cast<int>(value));
      if (is_shared) {
        must(client.adopt(commands.share(made)).ready().get());
      }
      must(commands.flush().get());
    }
    eventually([&] { return must(client.device().memory().get()).own_buffers == 0; });
    return found;
  };
  const auto one = nodes.connect();
  const auto other = nodes.connect();
  CHECK(second_word(one, 11) == 0);
  CHECK(second_word(one, 12) == 11);
  CHECK(second_word(other, 13) == 0);
  CHECK(second_word(other, 14, true) == 13);
  CHECK(second_word(other, 15) == 0);
}

} // namespace
} // namespace gpubridge::test
