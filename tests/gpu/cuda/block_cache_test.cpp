// Memory on a GPU that has no stream-ordered pools.

#include "tests/gpu/conformance/own_process.hpp"
#include "tests/gpu/cuda/stand_in_rig.hpp"

namespace gpubridge::test {
namespace {

bool ran_without_pools() {
  return ran_in_own_process({"GPUBRIDGE_STAND_IN_POOLS=0", "GPUBRIDGE_STAND_IN_MEMORY_MIB=16"});
}

TEST_CASE("without pools, freed blocks are cleared and used again, and all go back at the end") {
  if (ran_without_pools()) {
    return;
  }
  rig on(open_first);
  const std::uint64_t address = on.upload(pattern(mib / 4))->address();
  {
    const memory_ptr again = on.allocate(mib - 4096);
    CHECK(again->address() == address);
    CHECK((on.download<std::byte>(again) == bytes(mib - 4096)));
    CHECK(calls("cuMemAlloc") == 1);
  }
  CHECK(on.allocate(mib / 2)->address() != address);
  CHECK(calls("cuMemFree") == 0);
  on.close();
  CHECK(live_objects() == 0);
}

TEST_CASE("without pools, kept blocks yield to a large one") {
  if (ran_without_pools()) {
    return;
  }
  rig on(open_first);
  on.allocate(3 * mib);
  const memory_ptr most = on.allocate(14 * mib);
  const std::uint64_t left = 16 * mib - on.device().footprint_bytes({}, 14 * mib);
  check_error(on.try_allocate(3 * mib), errc::out_of_memory,
              "(" + std::to_string(left) + " of 16777216 bytes free)");
}

TEST_CASE("without pools, a free that waits for a kernel holds up no allocation") {
  if (ran_without_pools()) {
    return;
  }
  rig on(open_first);
  const memory_ptr latch = on.new_latch();
  auto held = submit(*on.device().open_stream(), {on.load().launch("hold", {}, {}, latch)});
  on.await_held(latch);
  on.allocate(10 * mib);
  await_calls("cuMemFree", 1);
  CHECK(on.download(on.upload({7}))[0] == 7);
  check_error(on.try_allocate(12 * mib), errc::out_of_memory, "allocate 12582912 bytes");
  on.release(latch);
  must(held.get());
  CHECK(on.try_allocate(12 * mib).has_value());
}

} // namespace
} // namespace gpubridge::test
