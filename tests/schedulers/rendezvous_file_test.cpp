#include "cluster/store/rendezvous_file.hpp"

#include <barrier>
#include <set>
#include <thread>

#include "tests/support/processes.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

struct shared_disk {
  std::uint64_t named() const {
    return net::read_rendezvous(file)
        .value_or(std::nullopt)
        .value_or(net::rendezvous_state{})
        .record.incarnation;
  }

  auto file_count() const {
    return std::ranges::distance(std::filesystem::directory_iterator(folder.path()));
  }

  scratch_dir folder;
  std::filesystem::path file = folder.path() / "cluster";
};

TEST_SUITE_BEGIN("rendezvous file");

TEST_CASE("an address is a file's only if no port follows the colon") {
  CHECK(net::rendezvous_path("file:a/b") == "a/b");
  CHECK_FALSE(net::rendezvous_path("file:7400"));
  CHECK_FALSE(net::rendezvous_path("host:7400"));
}

TEST_CASE_FIXTURE(shared_disk, "of all who replace a record at once, one sees its own") {
  constexpr std::uint64_t rivals = 8;
  std::optional<std::uint64_t> replaced;
  for (std::uint64_t round = 1; round <= 25; ++round) {
    std::barrier start(rivals);
    std::atomic<unsigned> winners = 0;
    std::vector<std::jthread> threads;
    threads.reserve(rivals);
    for (auto own = round * rivals; own < (round + 1) * rivals; ++own) {
      threads.emplace_back([&, own] {
        start.arrive_and_wait();
        CHECK(net::propose_rendezvous(file, replaced, {"a:1", own, "a"}, patience));
        winners += named() == own ? 1 : 0;
      });
    }
    threads.clear();
    REQUIRE(winners == 1);
    REQUIRE(file_count() == 1);
    replaced = named();
  }
}

TEST_CASE_FIXTURE(shared_disk, "a replacement whose node has died is finished for it") {
  folder.write("cluster", "a:1\ngpubridge rendezvous 1 a a\n");
  folder.write("cluster.after-a", "b:1\ngpubridge rendezvous 1 b b\n");
  must(net::propose_rendezvous(file, 0xa, {"c:1", 0xc, "c"}, std::chrono::milliseconds(1)));
  CHECK(named() == 0xb);
  CHECK(file_count() == 1);
}

TEST_CASE_FIXTURE(shared_disk, "other content is refused") {
  for (const char* text : {"notes", "a:1\n", "a:1\ngpubridge rendezvous 1 0 a\n",
                           "a:1\ngpubridge rendezvous 2 a a\n", "\ngpubridge rendezvous 1 a a\n"}) {
    folder.write("cluster", text);
    check_error(net::read_rendezvous(file), errc::invalid_argument, "is not a rendezvous file");
  }
  check_error(net::read_rendezvous(folder.path()), errc::invalid_argument, "is not a rendezvous");
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
