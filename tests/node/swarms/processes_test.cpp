// Swarms on real nodes.

#include <algorithm>
#include <csignal>
#include <random>
#include <thread>

#include <gpubridge/node.hpp>

#include "tests/node/swarms/bank.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

struct real_nodes {
  explicit real_nodes(const words& program = {built_program("gpubridge"), "node"})
      : command(program + words{"--devices", "cpu", "--listen"}) {}

  void start(std::size_t index, const words& flags = {}) {
    const auto where = index == 0 ? words{first.empty() ? "127.0.0.1:0" : first, "--data-dir",
                                          folder.path() / "data"}
                                  : words{"127.0.0.1:0", "--join", first};
    const auto address = nodes.at(index).emplace(command + where + flags).address();
    first = index == 0 ? address : first;
  }

  scratch_dir folder;
  words command;
  std::string first;
  std::array<std::optional<running_program>, 4> nodes;
};

TEST_CASE("payments equal a sequential model through a kill, a pause, a join and a stop") {
  real_nodes all;
  for (std::size_t index = 0; index < 3; ++index) {
    all.start(index);
  }
  ledger model(200'000);
  {
    const bank own(connect(all.first, {.grain_patience = patience}));
    must(own.all.ready().get());
    std::atomic<bool> is_over = false;
    std::thread paying([&] {
      for (std::mt19937_64 random(1); !is_over; std::this_thread::sleep_for(20ms)) {
        model.pay(own, 5000, [&](std::uint64_t bound) { return random() % bound; });
      }
    });
    const auto go_on = [&] {
      CHECK(own.all.flush().get());
      std::this_thread::sleep_for(300ms);
    };
    go_on();
    all.nodes[2].reset();
    all.start(3);
    go_on();
    all.nodes[1]->signal(SIGSTOP);
    std::this_thread::sleep_for(100ms);
    go_on();
    all.nodes[1]->signal(SIGCONT);
    go_on();
    all.nodes[3]->stop();
    go_on();
    is_over = true;
    paying.join();
    own.flush();
  }
  all.nodes[1].reset();
  all.nodes[0].reset();
  all.start(0);
  model.check(bank(connect(all.first).swarm("bank")));
}

TEST_CASE("a node without the state folder hosts no partitions, and says why") {
  real_nodes all;
  all.start(0);
  const auto client = connect(all.first);
  const bank own(client);
  own.deposit.send(1, 1);
  own.flush();
  std::filesystem::create_directory(all.folder.path() / "other");
  all.start(1, {"--state-dir", all.folder.path() / "data" / "state"});
  std::filesystem::rename(all.folder.path() / "data" / "state", all.folder.path() / "away");
  all.start(2);
  CHECK(must(bank(client).add.ask(1, 1, answering::at_once).get()) == 2);
  check_holds(all.nodes[2]->errors(),
              "this node hosts no swarms: the cluster keeps grains' buffers in");
}

TEST_CASE("an embedded node needs to be told where a swarm is saved") {
  const scratch_dir folder;
  check_error(bank(embedded({.devices = {"cpu"}})).all.ready().get(), errc::invalid_argument,
              "data_dir");
  CHECK(must(bank(embedded({.devices = {"cpu"}, .in_memory = true})).add.ask(1, 2).get()) == 2);
  for (const std::int64_t total : {1, 2}) {
    const bank own(embedded({.devices = {"cpu"}, .data_dir = folder.path()}));
    own.deposit.send(keys_below(10'000), amounts(10'000, 1));
    own.flush();
    CHECK(own.balance_of(9999) == total);
  }
  // With no flush, the end of the cluster's last handle waits.
  bank(embedded({.devices = {"cpu"}, .data_dir = folder.path()})).deposit.send(9999, 5);
  CHECK(bank(embedded({.devices = {"cpu"}, .data_dir = folder.path()})).balance_of(9999) == 7);
  check_error(bank(connect(held_port().address())).all.flush().get(), errc::unreachable);
}

TEST_CASE("the sensors count each reading once through a killed node") {
  real_nodes all({built_program("sample_sensors"), "node"});
  for (std::size_t index = 0; index < 3; ++index) {
    all.start(index);
  }
  running_program feed({built_program("sample_sensors"), "feed", all.first, "1000000", "6"});
  REQUIRE(eventually([&] { return feed.errors().find("round 4") != std::string::npos; }));
  feed.signal(SIGSTOP);
  all.nodes[2].reset();
  feed.signal(SIGCONT);
  const auto ended = feed.finish();
  REQUIRE_MESSAGE(ended.status.success(), ended.err);
  check_holds(ended.out, "1000000 sensors are above 19 degrees\n");
  check_holds(ended.out, "the day had 6000000 readings, with a mean of 20 degrees\n");
  for (int sensor = 7; sensor < 1'000'000; sensor += 100'000) {
    check_holds(ended.out, "alert from the sensor " + std::to_string(sensor) + "\n");
  }
  CHECK(std::ranges::count(ended.out, '\n') == 12);
}

} // namespace
} // namespace gpubridge::test
