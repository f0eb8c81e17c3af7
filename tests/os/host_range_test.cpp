#include "os/host_range.hpp"

#include <algorithm>
#include <array>

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

using os::host_range;

TEST_CASE("a range is found by any part of it, and by nothing that leaves it") {
  static std::array<std::byte, 300> memory;
  const std::span all(memory);
  const auto use = host_range::list(all.subspan(100, 100), os::range_origin::this_process, [] {});
  CHECK(host_range::find(all.subspan(100, 100)) == use);
  CHECK(host_range::find(all.subspan(199, 1)) == use);
  CHECK(host_range::find(all.subspan(99, 2)) == nullptr);
  CHECK(host_range::find(all.subspan(199, 2)) == nullptr);
  CHECK(host_range::find(all.subspan(200, 1)) == nullptr);
}

TEST_CASE("a watcher hears of the last use, and the memory stays while it holds the range") {
  static std::array<std::byte, 100> memory;
  int unused = 0;
  int released = 0;
  const os::range_watcher gpu([&](const host_range&) { ++unused; });
  auto use = host_range::list(memory, os::range_origin::this_process, [&] { ++released; });
  const std::weak_ptr<host_range> observer = use;
  auto pinned = host_range::find(memory);
  pinned->use();
  CHECK(unused == 0);
  use.reset();
  CHECK(unused == 1);
  CHECK_FALSE(pinned->is_used());
  CHECK(released == 0);
  pinned.reset();
  CHECK(released == 1);
  CHECK(host_range::find(memory) == nullptr);
}

TEST_CASE("a forked child has neither the pages of a range nor its entry, and may drop it") {
  auto use = must(host_range::allocate(10'000));
  const auto pages = use->pages();
  CHECK(pages.size() % ::getpagesize() == 0);
  pages[0] = std::byte{1};
  const pid_t child = ::fork();
  if (child == 0) {
    const bool is_apart =
        ::msync(pages.data(), pages.size(), MS_ASYNC) != 0 && host_range::find(pages) == nullptr;
    use.reset();
    ::_exit(is_apart ? 0 : 1);
  }
  int status = -1;
  REQUIRE(::waitpid(child, &status, 0) == child);
  CHECK(status == 0);
  CHECK(pages[0] == std::byte{1});
}

} // namespace
} // namespace gpubridge::test
