#include <atomic>
#include <map>

#include <gpubridge/grain.hpp>
#include <gpubridge/grain_admin.hpp>

#include "tests/node/simulation/upheaval.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using numbers = std::vector<int>;

/// In a list of what was heard.
constexpr int gap = -1;
constexpr int misfit = -2;

int as_number(const result<int>& heard) {
  if (heard) {
    return *heard;
  }
  REQUIRE((heard.error().code == errc::missed || heard.error().code == errc::argument_mismatch));
  return heard.error().code == errc::missed ? gap : misfit;
}

numbers from_to(int first, int end) {
  numbers all;
  for (int next = first; next < end; ++next) {
    all.push_back(next);
  }
  return all;
}

struct hearing {
  /// By key. No crash undoes it.
  std::map<std::string, numbers> heard;
  std::chrono::milliseconds pause{};
  int activations = 0;
};

struct listener {
  void on_activate() const { ++seen->activations; }
  future<void> join(grain_context& self) const { return self.subscribe<&listener::hear>("news"); }
  future<void> leave(grain_context& self) const { return self.unsubscribe("news"); }

  task<void> hear(grain_context& self, const result<int>& message) const {
    seen->heard[self.key()].push_back(as_number(message));
    if (seen->pause != 0ms) {
      unwrap(co_await sleep(seen->pause));
    }
    if (message == 13) {
      throw std::runtime_error("unlucky");
    }
  }

  task<void> read_feed(grain_context& self) const {
    const auto news = self.cluster().subscribe<int>("news");
    while (true) {
      const auto message = co_await news.next();
      seen->heard[self.key()].push_back(as_number(message));
    }
  }

  void follow(grain_context& self) const {
    self.spawn("feed", [this, &self] { return read_feed(self); });
  }

  void say(grain_context& self, int first, int end) const {
    for (const int each : from_to(first, end)) {
      self.publish("news", each);
    }
  }

  static constexpr bool saves_fields = false;
  hearing* seen = nullptr;
};
GPUBRIDGE_GRAIN(listener, "listener", join, leave, hear, follow, say);

/// It publishes each number that it reaches.
struct crier {
  void count(grain_context& self) { self.publish("news", reached++); }
  task<void> count_and_save(grain_context& self) {
    count(self);
    return self.save();
  }
  task<void> count_and_erase(grain_context& self) {
    count(self);
    return self.erase();
  }
  int next() const { return reached; }

  int reached = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(crier, reached)
GPUBRIDGE_GRAIN(crier, "crier", count, count_and_save, count_and_erase, next);

struct newsroom {
  testing::options shape(std::size_t nodes = 3) {
    return {.nodes = nodes,
            .seed = 1,
            .grains = {host<listener>({.idle_time = 2s}, [this] { return listener{&seen}; })}};
  }

  subscription listen(const cluster& client, const std::string& name) {
    auto made = client.subscribe<int>("news", [this, name](const result<int>& message) {
      seen.heard[name].push_back(as_number(message));
    });
    must(made.ready().get());
    return made;
  }

  static void publish(const cluster& client, int first, int end) {
    const auto news = client.topic<int>("news");
    for (const int each : from_to(first, end)) {
      news.publish(each);
    }
    must(news.flush().get());
  }

  hearing seen;
};

TEST_CASE_FIXTURE(newsroom, "handlers, feeds and grains hear clients and grains in order") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  publish(client, 0, 5);
  auto handled = listen(lab.connect(1), "client");
  const auto pulled = client.subscribe<int>("news");
  must(pulled.ready().get());
  const auto grain = client.grain<listener>("grain");
  must(grain.call<&listener::join>().get());
  check_error(pulled.next().within(1min).get(), errc::timed_out);
  CHECK(seen.activations == 1);

  publish(client, 5, 2000);
  must(client.grain<listener>("speaker").call<&listener::say>(2000, 2100).get());
  lab.advance(1s);
  client.publish("news", "no number");
  client.publish("other", 1);
  lab.advance(1s);
  auto expected = from_to(5, 2100);
  expected.push_back(misfit);
  CHECK(seen.heard["client"] == expected);
  CHECK(seen.heard["grain"] == expected);
  numbers taken{must(pulled.next().get())};
  while (taken.size() < expected.size()) {
    const auto batch = must(pulled.next_batch(500).get());
    REQUIRE(batch.size() <= 500);
    std::ranges::transform(batch, std::back_inserter(taken), as_number);
  }
  CHECK(taken == expected);

  auto pending = pulled.next();
  pulled.cancel();
  check_error(pending.get(), errc::cancelled);
  std::ignore = std::exchange(handled, pulled);
  must(grain.call<&listener::leave>().get());
  publish(client, 0, 1);
  lab.advance(1s);
  CHECK(seen.heard["client"] == expected);
  CHECK(seen.heard["grain"] == expected);
}

TEST_CASE_FIXTURE(newsroom, "topics work on nodes that have no grain types, and have limits") {
  testing::cluster lab({.nodes = 2, .seed = 1});
  const auto client = lab.connect(1);
  const auto heard = listen(client, "client");
  publish(client, 0, 3);
  client.publish("news", std::string(1 << 20, 'x'));
  check_error(client.topic<int>("news").flush().get(), errc::limit_exceeded, "a topic's limit");
  publish(client, 3, 5);
  lab.advance(1s);
  CHECK(seen.heard["client"] == numbers{0, 1, 2, gap, 3, 4});
  check_error(client.subscribe<int>(std::string(1025, 'n')).next().get(), errc::limit_exceeded);
  must(lab.stop(0));
  must(lab.stop(1));
}

TEST_CASE_FIXTURE(newsroom, "a feed in a grain's background task does not hold up a stop") {
  testing::cluster lab(shape(1));
  const auto client = lab.connect();
  must(client.grain<listener>("grain").call<&listener::follow>().get());
  lab.advance(1s);
  publish(client, 0, 3);
  lab.advance(1s);
  CHECK(seen.heard["grain"] == numbers{0, 1, 2});
  const auto began = lab.now();
  must(lab.stop(0));
  CHECK(lab.now() - began < 3s);
}

TEST_CASE_FIXTURE(newsroom, "a slow subscriber holds nobody up, and is told what it missed") {
  constexpr int count = 70'000;
  testing::cluster lab(shape(1));
  const auto client = lab.connect();
  const auto quick = listen(lab.connect(), "quick");
  const auto slow = lab.connect().subscribe<int>("news");
  must(slow.ready().get());
  must(client.grain<listener>("slow").call<&listener::join>().get());
  seen.pause = 1min;
  publish(client, 100, 101);
  lab.advance(1s);
  publish(client, 101, 101 + count);
  lab.advance(1s);
  CHECK(seen.heard["quick"] == from_to(100, 101 + count));
  CHECK(seen.heard["slow"] == numbers{100});

  CHECK(must(slow.next().get()) == 100);
  check_error(slow.next().get(), errc::missed, "missed 4464 messages");
  CHECK(must(slow.next().get()) == 101 + 4464);
  seen.pause = {};
  lab.advance(70s);
  auto expected = from_to(101 + 4464, 101 + count);
  expected.insert(expected.begin(), {100, gap});
  CHECK(seen.heard["slow"] == expected);
}

TEST_CASE_FIXTURE(newsroom, "clean restarts and a lost connection leave no gap") {
  with_each_seed(shape(), 6, [&](testing::cluster& lab) {
    seen = {};
    const auto client = lab.connect();
    const auto remote = lab.connect(1);
    const auto heard = listen(remote, "client");
    must(client.grain<listener>("grain").call<&listener::join>().get());
    int next = 100;
    std::atomic<bool> is_over = false;
    auto publisher = lab.spawn([&] {
      for (; !is_over; lab.advance(30ms)) {
        client.publish("news", next++);
      }
      must(client.topic<int>("news").flush().get());
    });
    for (const std::size_t node : {1, 2, 0, 1}) {
      lab.advance(3s);
      must(lab.restart(node));
    }
    lab.partition(remote, {0, 1, 2});
    lab.advance(100s);
    lab.heal();
    is_over = true;
    must(publisher.get());
    lab.advance(20s);
    CHECK(seen.heard["client"] == from_to(100, next));
    CHECK(seen.heard["grain"] == from_to(100, next));
  });
}

TEST_CASE_FIXTURE(newsroom, "a grain's subscription outlasts idleness and a crash of all") {
  testing::cluster lab(shape(1));
  must(lab.connect().grain<listener>("grain").call<&listener::join>().get());
  lab.advance(20min);
  lab.kill(0);
  must(lab.restart(0));
  publish(lab.connect(), 0, 2);
  lab.advance(5s);
  CHECK(seen.heard["grain"] == numbers{0, 1});
  lab.power_cut(0);
  must(lab.restart(0));
  lab.advance(1min);
  CHECK(seen.heard["grain"] == numbers{0, 1, gap});
  publish(lab.connect(), 2, 3);
  lab.advance(1s);
  CHECK(seen.heard["grain"] == numbers{0, 1, gap, 2});
}

TEST_CASE_FIXTURE(newsroom, "a crash loses no message of a change that was committed") {
  grain_options options;
  const char* method = "count";
  SUBCASE("by a checkpoint") {}
  SUBCASE("with every call") {
    options.saving = saving::every_call;
  }
  SUBCASE("on request") {
    method = "count_and_save";
  }
  SUBCASE("by erasing") {
    method = "count_and_erase";
  }
  testing::cluster lab({.seed = 1, .grains = {host<crier>(options)}});
  const auto client = lab.connect();
  const auto heard = listen(client, "client");
  must(grain_admin(client).move("gpubridge.topic", "news", lab.address(2)).get());
  must(grain_admin(client).move("crier", "one", lab.address(1)).get());
  const auto town = client.grain<crier>("one");
  must(town.call<&crier::count_and_save>().get());
  lab.advance(1s);
  lab.pause(2);
  client.grain("crier", "one").send_by_name(method, must(to_cbor(numbers{})));
  lab.advance(1500ms);
  lab.power_cut(1);
  lab.resume(2);
  lab.advance(30s);
  // The call is undone, and so its number comes again.
  const auto later = lab.connect().grain<crier>("one");
  CHECK(must(later.call<&crier::next>().get()) == 1);
  must(later.call<&crier::count>().get());
  lab.advance(1s);
  seen.heard["client"].erase(std::ranges::unique(seen.heard["client"]).begin(),
                             seen.heard["client"].end());
  CHECK(seen.heard["client"] == numbers{0, 1});
}

TEST_CASE_FIXTURE(newsroom, "a grain that never stops publishing is saved all the same") {
  testing::cluster lab({.seed = 1, .grains = {host<crier>()}});
  const auto client = lab.connect();
  const auto heard = listen(client, "client");
  must(grain_admin(client).move("gpubridge.topic", "news", lab.address(2)).get());
  must(grain_admin(client).move("crier", "one", lab.address(1)).get());
  for (const auto end = lab.now() + 1s; lab.now() < end; lab.advance(100us)) {
    client.grain<crier>("one").send<&crier::count>();
  }
  lab.power_cut(1);
  lab.advance(30s);
  const int saved = must(lab.connect().grain<crier>("one").call<&crier::next>().get());
  CHECK(saved > 1000);
  REQUIRE(std::ssize(seen.heard["client"]) >= saved);
  seen.heard["client"].resize(saved);
  CHECK(seen.heard["client"] == from_to(0, saved));
}

TEST_CASE_FIXTURE(newsroom, "subscribers hear of a publisher's loss though it sends no more") {
  testing::cluster lab(shape());
  const auto publisher = lab.connect();
  const auto heard = listen(lab.connect(), "client");
  must(lab.connect().grain<listener>("grain").call<&listener::join>().get());
  publish(publisher, 0, 1);
  lab.partition(publisher, {0, 1, 2});
  lab.advance(10s);
  publisher.publish("news", 1);
  lab.advance(2min);
  lab.heal();
  lab.advance(1min);
  CHECK(seen.heard["client"] == numbers{0, gap});
  CHECK(seen.heard["grain"] == numbers{0, gap});
  CHECK(!publisher.topic<int>("news").flush().get());
  publish(publisher, 2, 3);
  lab.advance(1s);
  CHECK(seen.heard["client"] == numbers{0, gap, 2});
}

/// Each publisher has a million numbers.
constexpr int per_publisher = 1'000'000;

/// No number comes twice or out of order, and none is left out with no gap since the one before it.
/// A grain hears of calls that have failed only after those that were sent with them.
void check_history(const numbers& heard, const numbers& ends, bool may_hear_of_gaps_late) {
  for (int publisher = 0; const int end : ends) {
    int expected = publisher * per_publisher + 100;
    bool is_excused = false;
    bool is_owed = false;
    for (const int each : heard) {
      if (each == gap) {
        is_excused = true;
        is_owed = false;
      } else if (each / per_publisher == publisher) {
        REQUIRE(each >= expected);
        is_owed |= each != expected && !is_excused;
        REQUIRE((!is_owed || may_hear_of_gaps_late));
        expected = each + 1;
        is_excused = false;
      }
    }
    REQUIRE(!is_owed);
    REQUIRE(expected == end);
    ++publisher;
  }
}

TEST_CASE_FIXTURE(newsroom,
                  "under faults, subscribers keep each publisher's order and see all gaps") {
  std::ptrdiff_t gaps = 0;
  with_each_seed(shape(), 16, [&](testing::cluster& lab) {
    seen = {};
    const std::vector heard{listen(lab.connect(1), "one"), listen(lab.connect(2), "two")};
    for (const char* key : {"a", "b", "c"}) {
      must(lab.connect().grain<listener>(key).call<&listener::join>().get());
    }
    const std::vector clients{lab.connect(), lab.connect(1)};
    numbers next{100, per_publisher + 100};
    std::atomic<bool> is_over = false;
    auto publishers = lab.spawn([&] {
      for (; !is_over; lab.advance(std::chrono::milliseconds(lab.random(100)))) {
        const auto which = lab.random(2);
        clients[which].publish("news", next[which]++);
      }
    });
    for (int fault = 0; fault < 5; ++fault) {
      upheave(lab);
      lab.partition(clients[lab.random(2)], {lab.random(3)});
      lab.advance(std::chrono::milliseconds(lab.random(7000)));
      lab.heal();
    }
    lab.advance(20s);
    is_over = true;
    must(publishers.get());
    lab.advance(40s);
    for (const std::string name : {"one", "two", "a", "b", "c"}) {
      INFO(name);
      check_history(seen.heard[name], next, name.size() == 1);
      gaps += std::ranges::count(seen.heard[name], gap);
    }
  });
  CHECK(gaps > 0);
}

} // namespace
} // namespace gpubridge::test
