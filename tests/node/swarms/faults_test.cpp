// Swarms under every fault of the simulated cluster, against a sequential model.

#include <filesystem>
#include <set>

#include <gpubridge/grain_admin.hpp>
#include <gpubridge/topic.hpp>

#include "messages/swarm_names.hpp"
#include "tests/node/simulation/upheaval.hpp"
#include "tests/node/swarms/bank.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

constexpr std::size_t accounts = 3000;
const client_options patient{.grain_patience = 5min};

unsigned seed_count(unsigned usual) {
  const auto* const wanted = std::getenv("GPUBRIDGE_TEST_SEEDS");
  return wanted != nullptr ? static_cast<unsigned>(std::stoul(wanted)) : usual;
}

/// A client that pays, takes notes in order, and counts by asking, until `is_over`.
void keep_paying(testing::cluster& lab, std::uint64_t number, ledger& model, const bool& is_over) {
  const bank own(lab.connect(number, patient), {.partitions = 6});
  const auto private_key = accounts + number;
  std::uint32_t notes = 0;
  std::int64_t asks = 0;
  while (!is_over) {
    model.pay(own, 1 + lab.random(600), std::bind_front(&testing::cluster::random, &lab));
    own.note.send(private_key, notes++);
    if (const auto what = lab.random(8); what == 0) {
      own.flush();
    } else if (what == 1) {
      REQUIRE(must(own.add.ask(private_key, 1).get()) == ++asks);
    }
    lab.advance(milliseconds(lab.random(1200)));
  }
  own.flush();
  CHECK(must(own.history.ask(private_key).get()) == history_of(notes));
}

std::multiset<std::string> nodes_of_partitions(const cluster& client) {
  std::multiset<std::string> nodes;
  for (const auto& each :
       must(grain_admin(client).list({messages::swarm::partition_type}).get()).grains) {
    nodes.insert(each.node);
  }
  return nodes;
}

TEST_CASE("payments equal a sequential model through kills, pauses, partitions and joins") {
  with_each_seed({.nodes = 4}, seed_count(6), [](testing::cluster& lab) {
    must(lab.stop(3));
    ledger model(accounts);
    bool is_over = false;
    std::vector<future<void>> clients;
    for (std::uint64_t number = 0; number < 3; ++number) {
      clients.push_back(lab.spawn([&, number] { keep_paying(lab, number, model, is_over); }));
      lab.advance(1s);
    }
    must(lab.restart(3));
    for (int fault = 0; fault < 5; ++fault) {
      upheave(lab);
    }
    is_over = true;
    must(when_all(std::move(clients)).get());
    for (std::size_t node = 0; node < lab.size(); ++node) {
      lab.power_cut(node);
    }
    for (std::size_t node = 0; node < lab.size(); ++node) {
      must(lab.restart(node));
    }
    model.check(bank(lab.connect().swarm("bank")));
  });
}

TEST_CASE("a node that dies at any write of a checkpoint loses and repeats nothing") {
  with_each_seed({.nodes = 2}, seed_count(12), [](testing::cluster& lab) {
    const bank own(lab.connect(0, patient), {.partitions = 2});
    ledger model(accounts);
    for (std::int64_t round = 1; round <= 4; ++round) {
      const auto node = lab.random(2);
      must(own.all.ready().get());
      lab.power_cut(node, lab.random(24));
      model.pay(own, std::size_t{1} << lab.random(13),
                std::bind_front(&testing::cluster::random, &lab));
      auto answer = own.add.ask(accounts, 1);
      lab.advance(2s);
      lab.kill(node);
      must(lab.restart(node));
      CHECK(must(answer.get()) == round);
      own.flush();
      model.check(own);
    }
  });
}

TEST_CASE("a kill costs a pause of under five seconds, and a rolling restart fails nothing") {
  with_each_seed({.nodes = 3}, 3, [](testing::cluster& lab) {
    const auto client = lab.connect();
    const bank own(client);
    ledger model(accounts);
    const auto pay = [&] {
      model.pay(own, 2000, std::bind_front(&testing::cluster::random, &lab));
    };
    pay();
    own.flush();
    for (std::size_t node = 0; node < 3; ++node) {
      CHECK(nodes_of_partitions(client).count(lab.address(node)) >= 5);
    }
    pay();
    lab.kill(1 + lab.random(2));
    const auto killed_at = lab.now();
    pay();
    own.flush();
    CHECK(lab.now() - killed_at < 5s);
    for (const std::size_t node : {1, 2, 0}) {
      pay();
      must(lab.restart(node));
    }
    own.flush();
    model.check(own);
  });
}

TEST_CASE("nodes that take up a new state folder together all get partitions") {
  with_each_seed({.nodes = 5}, 40, [](testing::cluster& lab) {
    const auto client = lab.connect();
    must(bank(client, {.partitions = 5}).all.ready().get());
    const auto nodes = nodes_of_partitions(client);
    CHECK(std::set(nodes.begin(), nodes.end()).size() == 5);
  });
}

TEST_CASE("a partition can be moved, also to a node that has joined, and can lose its device") {
  testing::cluster lab({.seed = 1});
  must(lab.stop(2));
  const auto client = lab.connect();
  const bank own(client, {.partitions = 4});
  ledger model(accounts);
  const auto pay = [&] { model.pay(own, 2000, std::bind_front(&testing::cluster::random, &lab)); };
  pay();
  own.flush();
  must(lab.restart(2));
  pay();
  lab.advance(3s);
  pay();
  must(grain_admin(client).move(messages::swarm::partition_type, "bank#1", lab.address(2)).get());
  pay();
  own.flush();
  CHECK(nodes_of_partitions(client).count(lab.address(2)) == 1);
  pay();
  lab.lose_device(1);
  own.flush();
  model.check(own);
}

TEST_CASE("the rebalancer gives partitions to a node that joins") {
  testing::cluster lab({.nodes = 2, .seed = 1, .device_memory_bytes = 256 << 20});
  must(lab.stop(1));
  const auto client = lab.connect();
  const bank own(client, {.partitions = 8});
  ledger model(200'000);
  own.deposit.send(keys_below(model.balances.size()), model.balances);
  own.flush();
  must(lab.restart(1));
  for (int second = 0; second < 90; ++second) {
    model.pay(own, 20, std::bind_front(&testing::cluster::random, &lab));
    lab.advance(1s);
  }
  own.flush();
  const auto moved = nodes_of_partitions(client).count(lab.address(1));
  CHECK(moved >= 3);
  CHECK(moved <= 5);
  model.check(own);
}

TEST_CASE("a client that dies leaves no half of a payment") {
  int torn_streams = 0;
  with_each_seed({.nodes = 3}, 4, [&](testing::cluster& lab) {
    const auto doomed = lab.connect();
    const bank own(doomed);
    own.flush();
    // One payment is sure to arrive. A client whose thread wakes late dies before it sends the
    // rest.
    own.pay.send(0, payment{1, 1});
    lab.advance(200ms);
    ledger(accounts).pay(own, 100'000, std::bind_front(&testing::cluster::random, &lab));
    lab.advance(std::chrono::microseconds(2000 + lab.random(20'000)));
    lab.kill(doomed);
    lab.advance(10s); // The partitions see to a checkpoint themselves.
    lab.power_cut(1);
    const auto balances = bank(lab.connect()).balances_below(accounts);
    CHECK(std::accumulate(balances.begin(), balances.end(), std::int64_t{0}) == 0);
    CHECK(std::ranges::max(balances) > 0);
    torn_streams += std::ranges::max(balances) > 1 ? 1 : 0;
  });
  CHECK(torn_streams > 1);
}

TEST_CASE("a topic hears what a handler publishes once, and only when that is saved") {
  with_each_seed({.nodes = 3}, seed_count(8), [](testing::cluster& lab) {
    const auto client = lab.connect(0, patient);
    std::vector<std::int64_t> heard;
    using published = std::pair<std::uint64_t, std::int64_t>;
    const auto listening = client.subscribe<published>("payments", [&](result<published> message) {
      CHECK(must(message).first == UINT64_MAX);
      heard.push_back(message->second);
    });
    must(listening.ready().get()); // On the first node, as no other has grains yet.
    const bank own(client, {.partitions = 3});
    own.flush();
    amounts sent;
    for (int round = 0; round < 4; ++round) {
      for (std::uint64_t count = 1 + lab.random(round == 0 ? 20'000 : 20); count != 0; --count) {
        own.announce.send(round, {UINT64_MAX, sent.emplace_back(5 - std::ssize(sent))});
      }
      auto flushed = own.all.flush();
      if (lab.random(2) == 0) {
        lab.advance(std::chrono::microseconds(lab.random(40'000)));
      } else { // Before the partition has saved that it has published.
        for (const auto before = heard.size(); heard.size() == before;) {
          lab.advance(20us);
        }
      }
      const auto node = 1 + lab.random(2);
      lab.kill(node);
      must(flushed.get());
      must(lab.restart(node));
    }
    lab.advance(1s);
    const bool is_equal = heard == sent;
    CHECK(is_equal);
  });
}

TEST_CASE("erased actors stay so through checkpoints of every size, and give their memory back") {
  testing::cluster lab({.nodes = 2, .seed = 1});
  const auto client = lab.connect();
  const bank own(client, {.partitions = 2});
  amounts model(60'000, 1);
  own.deposit.send(keys_below(model.size()), model);
  for (int round = 0; round < 40; ++round) {
    for (auto count = std::size_t{1} << lab.random(15); count != 0; --count) {
      const auto key = lab.random(model.size());
      const bool closes = lab.random(4) != 0;
      closes ? own.close.send(key) : own.deposit.send(key, 1);
      model[key] = closes ? 0 : model[key] + 1;
    }
    own.flush();
    if (round % 8 == 7) {
      lab.kill(1);
      must(lab.restart(1));
    }
    REQUIRE(own.actors() == model.size() - std::ranges::count(model, 0));
  }
  const bool is_equal = own.balances_below(model.size()) == model;
  CHECK(is_equal);

  const auto held_bytes = [&] {
    std::uint64_t total = 0;
    for (const auto& each :
         must(grain_admin(client).list({messages::swarm::partition_type}).get()).grains) {
      total += each.size_bytes;
    }
    return total;
  };
  CHECK(held_bytes() > 60'000 * 24);
  own.close.broadcast();
  own.flush();
  own.deposit.send(keys_below(20), amounts(20, 1));
  own.flush();
  CHECK(held_bytes() < 10'000);
}

TEST_CASE("a backup of a busy swarm is of one cut") {
  const scratch_dir scratch;
  {
    testing::cluster lab({.seed = 1});
    const auto client = lab.connect();
    const bank own(client);
    constexpr std::size_t many = 20'000;
    ledger model(many);
    bool is_over = false;
    auto paying = lab.spawn([&] {
      while (!is_over) {
        model.pay(own, 10'000, std::bind_front(&testing::cluster::random, &lab));
        own.flush();
      }
    });
    own.flush();
    lab.advance(100ms);
    CHECK(must(grain_admin(client).backup(scratch.path() / "copy")).grains == 17);
    is_over = true;
    must(paying.get());
    own.deposit.send(0, 5);
    own.flush();
    must(grain_admin(client).restore(scratch.path() / "copy", {.replaces = true}));
    const auto balances = bank(client).balances_below(many);
    CHECK(std::accumulate(balances.begin(), balances.end(), std::int64_t{0}) == 0);
  }
  testing::cluster lab({.nodes = 2, .seed = 2});
  must(grain_admin(lab.connect()).restore(scratch.path() / "copy"));
  const bank own(lab.connect().swarm("bank"));
  own.pay.send(1, {2, 3});
  own.flush();
  const auto balances = own.balances_below(20'000);
  CHECK(std::accumulate(balances.begin(), balances.end(), std::int64_t{0}) == 0);
  CHECK(std::ranges::count(balances, 0) < 10'000);
}

} // namespace
} // namespace gpubridge::test
