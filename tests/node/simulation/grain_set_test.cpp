#include <atomic>
#include <map>

#include <gpubridge/grain_set.hpp>

#include "tests/node/simulation/upheaval.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using names = std::vector<std::string>;

struct roll {
  /// How often each key has been called in each round.
  std::map<std::pair<std::string, int>, int> runs;
  int waiting = 0;
  int most_waiting = 0;
};

struct part {
  task<std::string> name(grain_context& self, int round, int pause_ms) const {
    ++seen->runs[std::pair(self.key(), round)];
    seen->most_waiting = std::max(seen->most_waiting, ++seen->waiting);
    // Later keys tend to answer first.
    std::ignore = co_await sleep(std::chrono::milliseconds(pause_ms / self.key().size()));
    --seen->waiting;
    if (self.key() == "bad") {
      throw std::runtime_error("out of order");
    }
    co_return self.key();
  }

  void touch(grain_context& self) const { ++seen->runs[std::pair(self.key(), 0)]; }

  future<void> touch_all(grain_context& self, names keys) const {
    return self.cluster().grains<part>(std::move(keys)).call<&part::touch>();
  }

  static constexpr bool saves_fields = false;
  roll* seen = nullptr;
};
GPUBRIDGE_GRAIN(part, "part", name, touch, touch_all);

struct parts {
  testing::options shape(std::size_t nodes = 3) {
    return {.nodes = nodes, .seed = 1, .grains = {host<part>({}, [this] { return part{&seen}; })}};
  }

  static names keys(int count) {
    names all;
    all.reserve(count);
    for (int key = 0; key < count; ++key) {
      all.push_back(std::to_string(key));
    }
    return all;
  }

  roll seen;
};

TEST_CASE_FIXTURE(parts, "one call reaches many keys, a window at a time, in the keys' order") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const auto all = client.grains<part>(keys(2500));
  CHECK(must(all.call<&part::name>(1, 8000).get()) == all.keys());
  CHECK(seen.runs.size() == 2500);
  CHECK(seen.most_waiting == 1024);

  const auto joined = [&](names some) {
    return client.grains<part>(std::move(some))
        .reduce<&part::name>(std::string(">"), std::plus(), 2, 600)
        .get();
  };
  CHECK(must(joined({"a", "bb", "ccc", "a"})) == ">abbccca");
  CHECK(must(joined({})) == ">");
}

TEST_CASE_FIXTURE(parts, "a call to many keys names the one that failed") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  const auto some = client.grains<part>({"a", "bad", std::string(1025, 'k'), "c"});
  const auto whole = some.call<&part::name>(1, 0).get();
  check_error(whole, errc::threw, "part/bad: name: out of order");
  CHECK(whole.error().work == outcome::unknown);

  const auto each = must(some.call_each<&part::name>(2, 0).get());
  REQUIRE(each.size() == 4);
  check_error(each[1], errc::threw);
  check_error(each[2], errc::limit_exceeded);
  CHECK(must(each[3]) == "c");

  const auto refuse = [](int, const std::string&) -> int { throw std::runtime_error("no sum"); };
  check_error(some.reduce<&part::name>(0, refuse, 3, 0).get(), errc::threw, "no sum");
  const auto caller = client.grain<part>("x");
  must(caller.call<&part::touch_all>(names{"a", "b"}).get());
  check_error(caller.call<&part::touch_all>(names{"a", "x", "b"}).get(), errc::call_cycle);
}

TEST_CASE_FIXTURE(parts, "a deadline or a cancel is for all the keys, and no more are called") {
  testing::cluster lab(shape(1));
  auto whole = lab.connect().grains<part>(keys(4000)).call_each<&part::name>(1, 20'000);
  SUBCASE("a deadline") {
    whole = std::move(whole).within(24s);
    check_error(whole.get(), errc::timed_out);
  }
  SUBCASE("a cancel") {
    lab.advance(24s);
    whole.cancel();
    check_error(whole.get(), errc::cancelled);
  }
  lab.advance(2min);
  CHECK(seen.runs.size() == 2048);
}

TEST_CASE_FIXTURE(parts, "under faults, each key is called at most once, and says which") {
  int failures = 0;
  with_each_seed(shape(), 8, [&](testing::cluster& lab) {
    seen = {};
    std::atomic<bool> is_over = false;
    std::vector<std::vector<result<std::string>>> rounds;
    const auto all = lab.connect().grains<part>(keys(40));
    auto caller = lab.spawn([&] {
      while (!is_over) {
        rounds.push_back(
            unwrap(all.call_each<&part::name>(static_cast<int>(rounds.size()), 1000).get()));
      }
    });
    for (int fault = 0; fault < 5; ++fault) {
      upheave(lab);
    }
    is_over = true;
    must(caller.get());
    lab.advance(20s);
    for (int round = 0; const auto& answers : rounds) {
      for (auto key = all.keys().begin(); const auto& answer : answers) {
        const int runs = seen.runs[{*key, round}];
        REQUIRE((answer ? *answer == *key && runs == 1
                        : runs <= (answer.error().work == outcome::unknown ? 1 : 0)));
        failures += answer ? 0 : 1;
        ++key;
      }
      ++round;
    }
  });
  CHECK(failures > 0);
}

} // namespace
} // namespace gpubridge::test
