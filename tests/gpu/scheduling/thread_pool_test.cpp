#include "gpu/scheduling/thread_pool.hpp"

#include <array>
#include <atomic>
#include <fstream>
#include <latch>
#include <thread>

#include <sys/resource.h>
#include <unistd.h>

#include "tests/support/check.hpp"
#include "tests/support/processes.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE("a pool shrinks to one thread after each burst, and grows for the next") {
  constexpr std::size_t burst = 8;
  // ThreadSanitizer starts a thread of its own with the process's first.
  gpu::thread_pool first(1, "first", 20ms);
  must(first.post([] {}));
  const auto before = usage_of(::getpid()).threads;
  gpu::thread_pool pool(burst, "pool", 20ms);
  for (int round = 0; round < 3; ++round) {
    const auto together = std::make_shared<std::latch>(burst + 1);
    for (std::size_t task = 0; task < burst; ++task) {
      must(pool.post([together] { together->arrive_and_wait(); }));
    }
    together->arrive_and_wait();
    CHECK(eventually([&] { return usage_of(::getpid()).threads == before + 1; }));
  }
}

TEST_CASE("under a limit on mappings, the stacks of a busy pool leave room for the heap") {
  constexpr std::uint64_t headroom_bytes = std::uint64_t{2} << 30U;
  auto resource = RLIMIT_AS;
  SUBCASE("addresses") {}
  SUBCASE("data") {
    resource = RLIMIT_DATA;
  }
  rlimit before{};
  REQUIRE(::getrlimit(resource, &before) == 0);
  std::array<std::uint64_t, 6> pages{};
  for (std::ifstream sizes("/proc/self/statm"); auto& each : pages) {
    sizes >> each;
  }
  const auto used_bytes =
      (resource == RLIMIT_AS ? pages.front() : pages.back()) * ::sysconf(_SC_PAGESIZE);
  const rlimit limit{used_bytes + headroom_bytes, before.rlim_max};
  REQUIRE(::setrlimit(resource, &limit) == 0);
  std::latch release(1);
  gpu::thread_pool pool(64, "pool");
  bool has_room = false;
  const auto caller = std::this_thread::get_id();
  pool.share(64, [&] {
    if (std::this_thread::get_id() == caller) {
      void* const block = ::operator new(headroom_bytes / 8, std::nothrow);
      has_room = block != nullptr;
      ::operator delete(block);
      release.count_down();
    }
    release.wait();
  });
  REQUIRE(::setrlimit(resource, &before) == 0);
  CHECK(has_room);
}

TEST_CASE("work that arrives as a thread retires is not lost") {
  gpu::thread_pool pool(2, "pool", 1ms);
  std::atomic<int> finished = 0;
  constexpr int rounds = 500;
  for (int round = 0; round < rounds; ++round) {
    const auto together = std::make_shared<std::latch>(3);
    for (int task = 0; task < 2; ++task) {
      must(pool.post([together, &finished] {
        together->arrive_and_wait();
        ++finished;
      }));
    }
    together->arrive_and_wait();
    std::this_thread::sleep_for(900us + round % 20 * 10us);
  }
  pool.finish();
  CHECK(finished == 2 * rounds);
}

} // namespace
} // namespace gpubridge::test
