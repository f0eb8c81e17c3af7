#include <atomic>
#include <map>
#include <set>

#include <gpubridge/grain.hpp>

#include "actors/grains/saving/saved_state.hpp"
#include "os/sealed.hpp"
#include "tests/node/simulation/upheaval.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

std::int64_t ms_of(std::chrono::system_clock::time_point time) {
  return std::chrono::floor<milliseconds>(time).time_since_epoch().count();
}

/// What the grains have done, which no crash undoes.
struct ring_log {
  std::map<std::string, std::vector<std::int64_t>> times;
  int activations = 0;
  int failures_left = 0;
  bool refuses_to_start = false;
  bool sets_on_activate = false;
};

struct bell {
  void on_activate(grain_context& self) const {
    ++log->activations;
    if (log->refuses_to_start) {
      throw std::runtime_error("not today");
    }
    if (log->sets_on_activate) {
      self.remind<&bell::ring>("standing", {.first = 1min, .every = 5min}, "standing");
    }
  }

  /// Gives the time at which it is due.
  std::int64_t set(grain_context& self, const std::string& name, std::int64_t first_ms,
                   std::int64_t every_ms) {
    self.remind<&bell::ring>(name, {milliseconds(first_ms), milliseconds(every_ms)}, name);
    accepted.insert(name);
    return ms_of(self.now()) + first_ms;
  }

  void ring(grain_context& self, const std::string& name) {
    log->times[self.key() + "/" + name].push_back(ms_of(self.now()));
    if (log->failures_left > 0) {
      --log->failures_left;
      throw std::runtime_error("the bell is stuck");
    }
    ++rung[name];
  }

  void chain(grain_context& self, int left) {
    ++rung["chain"];
    if (left > 0) {
      self.remind<&bell::chain>("chain", {}, left - 1);
    }
  }

  void set_and_misuse_device(grain_context& self) {
    self.remind<&bell::ring>("refused", {.first = 1s}, "refused");
    self.cancel_reminder("kept");
    const auto cells = self.queue().allocate<int>(4);
    self.queue().copy(cells, cells);
  }

  void set_large(grain_context& self) {
    self.remind<&bell::ring>("large", {}, std::string(5000, 'x'));
  }

  void cancel(grain_context& self, const std::string& name) { self.cancel_reminder(name); }
  task<void> save(grain_context& self) { return self.save(); }
  task<void> erase(grain_context& self) { return self.erase(); }
  std::map<std::string, int> counts() const { return rung; }
  std::set<std::string> promised() const { return accepted; }

  std::vector<std::string> pending(grain_context& self) const {
    std::vector<std::string> names;
    for (const auto& each : self.reminders()) {
      names.push_back(each.name + " " + each.method + " " + std::to_string(each.failures));
    }
    return names;
  }

  ring_log* log = nullptr;
  std::map<std::string, int> rung{};
  std::set<std::string> accepted{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(bell, rung, accepted)
GPUBRIDGE_GRAIN(bell, "bell", set, ring, chain, set_and_misuse_device, set_large, cancel, save,
                erase, counts, promised, pending);

struct bells {
  grain_type type(saving policy = saving::checkpoints) {
    return host<bell>({.idle_time = 2s, .saving = policy}, [this] { return bell{&log}; });
  }

  testing::options shape(std::size_t nodes = 3, saving policy = saving::checkpoints) {
    return {.nodes = nodes, .seed = 1, .grains = {type(policy)}};
  }

  static std::int64_t set(const grain_ref<bell>& grain, const std::string& name, milliseconds first,
                          milliseconds every = {}) {
    return must(grain.call<&bell::set>(name, first.count(), every.count()).get());
  }

  ring_log log;
};

using names = std::vector<std::string>;

TEST_CASE_FIXTURE(bells, "a reminder wakes an idle grain on time, and not before it is near") {
  testing::cluster lab(shape());
  const auto grain = lab.connect().grain<bell>("a");
  const auto once = set(grain, "once", 2min);
  const auto first = set(grain, "often", 3min, 1min);
  set(grain, "never", 1min);
  must(grain.call<&bell::cancel>("never").get());
  lab.advance(110s);
  CHECK(log.activations == 1);
  lab.advance(200s);
  REQUIRE(log.times["a/once"].size() == 1);
  REQUIRE(log.times["a/often"].size() == 3);
  CHECK(log.activations == 5);
  CHECK(log.times["a/never"].empty());
  const auto check_on_time = [](std::int64_t rung, std::int64_t due) {
    CHECK(rung >= due);
    CHECK(rung < due + 50);
  };
  check_on_time(log.times["a/once"][0], once);
  check_on_time(log.times["a/often"][2], first + 120'000);
  CHECK(must(grain.call<&bell::pending>().get()) == names{"often ring 0"});

  must(grain.call<&bell::erase>().get());
  lab.advance(3min);
  CHECK(log.activations == 6);
}

TEST_CASE_FIXTURE(bells, "a reminder outlasts the whole cluster, and missed runs come as one") {
  testing::cluster lab(shape());
  const auto first = set(lab.connect().grain<bell>("a"), "hourly", 1h, 1h);
  lab.advance(1s);
  for (const std::size_t node : {0, 1, 2}) {
    lab.power_cut(node);
  }
  lab.advance(5h + 58min);
  must(lab.restart(0));
  lab.advance(10s);
  CHECK(log.times["a/hourly"].size() == 1);
  lab.advance(3min);
  REQUIRE(log.times["a/hourly"].size() == 2);
  CHECK(std::abs(log.times["a/hourly"][1] - (first + milliseconds(5h).count())) < 50);
}

TEST_CASE_FIXTURE(bells, "a backlog comes at a bounded rate, and delays none that is on time") {
  constexpr int count = 3500;
  testing::cluster lab(shape(1));
  std::int64_t punctual = 0;
  {
    const auto client = lab.connect();
    std::vector<future<std::int64_t>> calls;
    calls.reserve(count);
    for (int key = 0; key < count; ++key) {
      calls.push_back(client.grain<bell>(std::to_string(key)).call<&bell::set>("r", 60'000, 0));
    }
    must(when_all(std::move(calls)).get());
    punctual = set(client.grain<bell>("punctual"), "r", 10min + 3s);
  }
  const auto began = lab.now();
  must(lab.stop(0));
  lab.advance(10min - (lab.now() - began));
  must(lab.restart(0));
  lab.advance(30s);
  REQUIRE(log.times.size() == count + 1);
  CHECK(log.times["punctual/r"].at(0) - punctual < 100);
  std::vector<std::int64_t> times;
  for (const auto& [name, rung] : log.times) {
    REQUIRE(rung.size() == 1);
    times.push_back(rung.front());
  }
  std::ranges::sort(times);
  CHECK(times.back() - times.front() >= 3000);
}

TEST_CASE_FIXTURE(bells, "a reminder that fails runs again, ever later, until it succeeds") {
  testing::cluster lab(shape());
  const auto grain = lab.connect().grain<bell>("a");
  log.failures_left = 6;
  const auto due = set(grain, "r", 1s);
  lab.advance(20s);
  CHECK(must(grain.call<&bell::pending>().get()) == names{"r ring 5"});
  lab.advance(2min);
  REQUIRE(log.times["a/r"].size() == 7);
  CHECK(std::abs(log.times["a/r"].back() - due - 63'000) < 200);
  CHECK(must(grain.call<&bell::pending>().get()).empty());
}

TEST_CASE_FIXTURE(bells, "a reminder waits out a grain that cannot run it") {
  testing::cluster lab(shape(2));
  const auto grain = lab.connect().grain<bell>("a");
  set(grain, "r", 1min);
  lab.advance(10s);
  SUBCASE("as it cannot be activated") {
    log.refuses_to_start = true;
    lab.advance(5min);
    CHECK(log.activations > 2);
    CHECK(log.activations < 20);
    check_error(grain.call<&bell::counts>().get(), errc::threw, "not today");
    log.refuses_to_start = false;
  }
  SUBCASE("as a release lacks the method") {
    auto without = type();
    std::erase_if(without.behaviour.methods, [](const auto& each) { return each.name == "ring"; });
    must(lab.restart(1, {without}));
    must(lab.restart(0, {without}));
    lab.advance(70s);
    must(lab.restart(1, {type()}));
    must(lab.restart(0, {type()}));
  }
  SUBCASE("as no node has its type") {
    must(lab.restart(1, {}));
    must(lab.restart(0, {}));
    lab.advance(2min);
    must(lab.restart(1, {type()}));
  }
  lab.advance(2min);
  CHECK(log.times["a/r"].size() == 1);
}

TEST_CASE_FIXTURE(bells, "setting a reminder again moves it, but not in on_activate") {
  log.sets_on_activate = true;
  testing::cluster lab(shape(1));
  const auto grain = lab.connect().grain<bell>("a");
  set(grain, "moved", 1min);
  const auto due = set(grain, "moved", 2min);
  must(grain.call<&bell::chain>(20).get());
  lab.advance(12min);
  CHECK(log.times["a/moved"].at(0) >= due);
  CHECK(must(grain.call<&bell::counts>().get()) ==
        std::map<std::string, int>{{"chain", 21}, {"moved", 1}, {"standing", 3}});
}

TEST_CASE_FIXTURE(bells, "reminders are saved and undone with the fields") {
  testing::cluster lab(shape(1, saving::on_request));
  const auto grain = lab.connect().grain<bell>("a");
  set(grain, "kept", 1min);
  CHECK(!grain.call<&bell::set_and_misuse_device>().get());
  CHECK(must(grain.call<&bell::pending>().get()) == names{"kept ring 0"});
  must(grain.call<&bell::save>().get());
  set(grain, "lost", 1min);
  lab.kill(0);
  must(lab.restart(0));
  lab.advance(2min);
  CHECK(log.times.size() == 1);
  CHECK(log.times["a/kept"].size() == 1);
}

TEST_CASE_FIXTURE(bells, "a reminder that cannot be kept is refused") {
  auto all = shape(1);
  all.grains.emplace_back(type(saving::never)).name = "cache";
  testing::cluster lab(all);
  const auto client = lab.connect();
  const auto grain = client.grain<bell>("a");
  const auto try_set = [](const grain_ref<bell>& on, const std::string& name, int every_ms = 0) {
    return on.call<&bell::set>(name, INT64_MAX / 2, every_ms).get();
  };
  check_error(try_set(grain_ref<bell>(client.grain("cache", "")), "r"), errc::unsupported,
              "saving::never");
  check_error(try_set(grain, "r", -1), errc::invalid_argument, "every -1 ms");
  check_error(try_set(grain, std::string(257, 'n')), errc::limit_exceeded, "257 bytes");
  check_error(grain.call<&bell::set_large>().get(), errc::limit_exceeded, "limit of 4096");
  for (int name = 0; name < 64; ++name) {
    must(try_set(grain, std::to_string(name)));
  }
  check_error(try_set(grain, "64"), errc::limit_exceeded, "limit of 64");
  must(try_set(grain, "63"));
  must(lab.restart(0));
  CHECK(must(grain.call<&bell::pending>().get()).size() == 64);
}

TEST_CASE("only a record with reminders has a format that the release before refuses") {
  constexpr os::file_format released{"state", 2};
  actors::saved_state state{.fields = *to_cbor(7)};
  must(os::unseal(released, actors::to_record(state)));
  state.reminders.push_back({"daily", "roll_up", *cbor_arguments(), 1000, 900, 86'400'000, 2});
  const auto record = actors::to_record(state);
  check_error(os::unseal(released, record), errc::unsupported, "has format version 3");
  CHECK(actors::first_reminder_in(record).time_since_epoch() == 1000ms);
  CHECK(must(actors::from_record(record)).reminders.at(0).failures == 2);
}

TEST_CASE_FIXTURE(bells, "under faults, each saved reminder runs, and counts exactly once") {
  auto policy = saving::checkpoints;
  SUBCASE("with checkpoints") {}
  SUBCASE("with every call saved") {
    policy = saving::every_call;
  }
  std::size_t repeats = 0;
  with_each_seed(shape(3, policy), 12, [&](testing::cluster& lab) {
    constexpr int keys = 8;
    log = {};
    std::map<std::string, std::int64_t> answered;
    std::atomic<bool> is_over = false;
    auto setter = lab.spawn([&, client = lab.connect()] {
      for (int number = 0; !is_over; ++number) {
        const auto key = std::to_string(number % keys);
        const auto name = std::to_string(number);
        const auto due =
            client.grain<bell>(key).call<&bell::set>(name, lab.random(25'000), 0).get();
        if (due) {
          answered[std::string(key).append("/").append(name)] = *due;
        }
        lab.advance(150ms);
      }
    });
    for (int fault = 0; fault < 6; ++fault) {
      upheave(lab);
    }
    is_over = true;
    must(setter.get());
    lab.advance(90s);

    // Before any call could wake a grain.
    const auto rung = log.times;
    const auto client = lab.connect();
    std::set<std::string> saved;
    for (int key = 0; key < keys; ++key) {
      const auto grain = client.grain<bell>(std::to_string(key));
      std::map<std::string, int> once_each;
      for (const auto& name : must(grain.call<&bell::promised>().get())) {
        once_each[name] = 1;
        REQUIRE(rung.contains(*saved.insert(std::to_string(key) + "/" + name).first));
      }
      CHECK(must(grain.call<&bell::counts>().get()) == once_each);
      CHECK(must(grain.call<&bell::pending>().get()).empty());
    }
    REQUIRE(saved.size() > 50);
    for (const auto& [name, due] : answered) {
      REQUIRE((policy == saving::checkpoints || saved.contains(name)));
      if (saved.contains(name)) {
        REQUIRE(rung.at(name).front() >= due);
        repeats += rung.at(name).size() - 1;
      }
    }
  });
  CHECK((policy == saving::every_call || repeats > 0));
}

} // namespace
} // namespace gpubridge::test
