// Work that the nodes order among themselves, with the client away and with faults in the middle.

#include <gpubridge/collective.hpp>

#include "tests/node/simulation/lab.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using numbers = std::vector<int>;

constexpr const char* kernels = R"(
  __global__ void add_one(int* x) { ++*x; }
  __global__ void trap() { __trap(); })";

/// A queue and a buffer on each node. Another client can read those.
struct three_nodes {
  explicit three_nodes(unsigned seed = 1, std::size_t count = 1, const client_options& how = {})
      : lab({.nodes = 3, .seed = seed}), client(lab.connect(0, how)) {
    for (std::size_t node = 0; node < 3; ++node) {
      const auto& own = queues.emplace_back(device_on(lab, client, node).queue());
      members.push_back({own, data.emplace_back(own.allocate<int>(count))});
      views.emplace_back(watcher.adopt(own.share(data.back())));
      must(add_one.warm(own.device()).get());
      must(views.back().ready().get());
    }
  }

  int seen_on(std::size_t node) const {
    return must(views[node].device().queue().download(views[node].slice(0, 1)).get())[0];
  }

  /// What `give` queues reaches the nodes, and starts only once the client is cut off from them.
  void without_client(const std::function<void()>& give) {
    lab.partition({0});
    broadcast(members);
    give();
    lab.advance(500ms);
    lab.heal();
    lab.partition(client, {0, 1, 2});
    lab.advance(3s);
  }

  testing::cluster lab;
  cluster client;
  cluster watcher = lab.connect();
  program code = client.compile(kernels);
  kernel<int*> add_one = code.kernel<int*>("add_one");
  std::vector<queue> queues;
  std::vector<buffer<int>> data;
  std::vector<member> members;
  std::vector<buffer<int>> views;
};

TEST_CASE_FIXTURE(three_nodes, "a thousand rounds of launch and all-reduce need no client") {
  without_client([&] {
    for (int round = 0; round < 1000; ++round) {
      queues[round % 3].launch(add_one, {}, data[round % 3]);
      all_reduce(members, max);
    }
  });
  CHECK(seen_on(2) == 1000);
  lab.heal();
  must(queues[0].flush().get());
}

TEST_CASE_FIXTURE(three_nodes, "waits, copies, sends, loops and claims need no client") {
  const auto beside = queues[2].device().queue();
  const auto list = record(queues, [&](const group_recorder& steps) {
    steps.on(1).launch(add_one, {}, data[1]);
    steps.broadcast(data, 1);
  });
  const auto last = queues[2].allocate<int>(1);
  std::optional<future<std::uint64_t>> loop;
  shared_buffer claim;
  without_client([&] {
    queues[0].fill(data[0], 5);
    queues[1].wait(queues[0].barrier());
    queues[1].copy(data[0], data[1]);
    queues[1].launch(add_one, {}, data[1]);
    queues[1].copy(data[1], data[2]);
    queues[0].wait(queues[1].barrier());
    queues[0].fill(data[0], 0);
    queues[0].copy(data[0], data[1]);
    queues[0].copy(data[2], data[1]);
    send(members[1], members[0]);
    loop = list.repeat({.at_most = 10});
    beside.wait(queues[2].barrier());
    beside.copy(data[2], last);
    claim = beside.share(last);
  });
  const buffer<int> taken(watcher.adopt(claim));
  CHECK(must(taken.device().queue().download(taken).get()) == numbers{16});
  CHECK(!loop->is_ready());
  lab.heal();
  CHECK(must(loop->get()) == 10);
}

TEST_CASE_FIXTURE(three_nodes, "a wait for another client's event does not pass through a client") {
  const auto other = lab.connect();
  std::vector<queue> waiting;
  std::vector<buffer<int>> copies;
  for (const std::size_t node : {1, 2}) { // The event's device, and another.
    const auto& own = waiting.emplace_back(device_on(lab, other, node).queue());
    copies.emplace_back(other.adopt(queues[node].share(data[node])));
    must(own.download(copies.back()).get());
  }
  without_client([&] {
    const auto point = queues[1].barrier();
    const auto last = queues[2].barrier();
    waiting[1].wait(last);
    for (std::size_t index = 0; index < 2; ++index) {
      waiting[index].wait(point);
      waiting[index].fill(copies[index], 8);
    }
  });
  CHECK(seen_on(1) == 8);
  CHECK(seen_on(2) == 8);
}

TEST_CASE_FIXTURE(three_nodes, "a wait is told that its event's client has gone") {
  auto loop = record(queues, [](const auto&) {}).repeat({.at_most = UINT64_MAX});
  const auto waiting = device_on(lab, watcher, 2).queue();
  waiting.wait(queues[1].barrier());
  lab.advance(10ms);
  lab.kill(client);
  const auto ended = waiting.flush().get();
  REQUIRE(!ended);
  CHECK_MESSAGE(ended.error().message.find("client") != std::string::npos, ended.error().message);
}

TEST_CASE_FIXTURE(three_nodes, "a failure goes from node to node, by events and by collectives") {
  const auto trap = code.kernel<>("trap");
  must(trap.warm(queues[0].device()).get());
  const auto beside = queues[2].device().queue();
  shared_buffer claim;
  without_client([&] {
    queues[0].launch(trap, {});
    queues[1].wait(queues[0].barrier());
    all_reduce(std::span(members).subspan(1), sum);
    beside.wait(queues[2].barrier());
    beside.launch(add_one, {}, data[2]);
    claim = beside.share(data[2]);
  });
  check_error(watcher.adopt(claim).ready().get(), errc::kernel_fault, "trap");
  CHECK(seen_on(2) == 0);
  lab.heal();
  check_error(beside.flush().get(), errc::kernel_fault, "trap");
}

TEST_CASE_FIXTURE(three_nodes, "a queue that has waited ends after all that its event covers") {
  const auto host = std::make_shared<numbers>(1);
  lab.partition({0});
  broadcast(members);
  queues[0].fill(data[0], 7);
  auto read = queues[0].read(data[0], std::as_writable_bytes(std::span(*host)), host);
  queues[1].wait(queues[0].barrier());
  queues[1].fill(data[1], 8);
  lab.advance(100ms);
  lab.heal();
  lab.partition(client, {0});
  auto flushed = queues[1].flush();
  lab.advance(1s);
  CHECK(seen_on(1) == 8);
  CHECK(!flushed.is_ready());
  lab.heal();
  must(flushed.get());
  CHECK((read.is_ready() && *host == numbers{7}));
}

TEST_CASE("a member's later failure leaves the others their result") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    three_nodes all(seed);
    const auto trap = all.code.kernel<>("trap");
    must(trap.warm(all.queues[0].device()).get());
    all.queues[0].fill(all.data[0], 3);
    all_reduce(all.members, sum);
    all.queues[0].launch(trap, {});
    check_error(all.queues[0].flush().get(), errc::kernel_fault);
    CHECK(must(all.queues[2].download(all.data[2]).get()) == numbers{3});
  }
}

TEST_CASE("a loop that loses a member says how far all came") {
  std::function<void(three_nodes&)> strike;
  SUBCASE("killed") {
    strike = [](auto& all) { all.lab.kill(1); };
  }
  SUBCASE("without power") {
    strike = [](auto& all) { all.lab.power_cut(1); };
  }
  SUBCASE("cut off from the other nodes") {
    strike = [](auto& all) { all.lab.partition({1}); };
  }
  SUBCASE("cut off from the client") {
    strike = [](auto& all) {
      all.lab.partition(all.client, {1});
      all.lab.pause(1);
    };
  }
  SUBCASE("its device") {
    strike = [](auto& all) { all.lab.lose_device(1); };
  }
  std::uint64_t most = 0;
  for (unsigned moment = 0; moment < 16; ++moment) {
    CAPTURE(moment);
    three_nodes all(moment, moment % 2 == 0 ? 1 : 100'000);
    const auto list = record(all.queues, [&](const group_recorder& steps) {
      steps.all_reduce(all.data, max);
      for (std::size_t rank = 0; rank < 3; ++rank) {
        steps.on(rank).launch(all.add_one, {}, all.data[rank]);
      }
    });
    auto loop = list.repeat({.at_most = UINT64_MAX});
    all.lab.advance(4us * (1 << moment));
    strike(all);
    const auto ended = loop.get();
    REQUIRE((!ended && is_loss(ended.error().code)));
    for (const auto& each : all.queues) {
      const auto flushed = each.flush().get();
      CHECK((!flushed && is_loss(flushed.error().code)));
    }
    const auto rounds = must(list.rounds().get());
    const auto said =
        ended.error().message.substr(ended.error().message.find("had completed") + 14);
    CHECK(rounds - std::stoull(said) <= 1);
    CHECK(static_cast<std::uint64_t>(all.seen_on(2)) - rounds <= 2);
    most = std::max(most, rounds);
  }
  CHECK(most > 3);
}

TEST_CASE_FIXTURE(three_nodes, "a loop that outlasts a node's drain is told that it has stopped") {
  auto loop = record(queues, [](const auto&) {}).repeat({.at_most = UINT64_MAX});
  lab.advance(10ms);
  must(lab.stop(1));
  check_error(loop.get(), errc::node_lost, lab.address(1));
  check_error(queues[1].flush().get(), errc::node_lost, lab.address(1) + " has stopped");
}

TEST_CASE("a loop's deadline passes only when no round ends, and leaves it running") {
  three_nodes all(1, 1, {.timeout = 2s});
  const auto list = record(all.queues, [](const auto&) {});
  auto loop = list.repeat({.at_most = UINT64_MAX});
  all.lab.advance(5s);
  CHECK(!loop.is_ready());
  all.lab.partition({2});
  check_error(loop.get(), errc::timed_out, "and none for 2000 ms");
  all.lab.heal();
  const auto rounds = must(list.rounds().get());
  all.lab.advance(1s);
  CHECK(must(list.rounds().get()) > rounds);
  all.queues[0].cancel();
}

} // namespace
} // namespace gpubridge::test
