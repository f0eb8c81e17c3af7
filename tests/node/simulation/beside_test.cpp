// Interleaved methods, tasks in the background, sleep and promises.

#include <gpubridge/grain.hpp>

#include <atomic>
#include <gpubridge/promise.hpp>

#include "tests/node/simulation/upheaval.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;
using names = std::vector<std::string>;

struct diary {
  names events;
  /// A task has found a method half done.
  int intrusions = 0;
  int live_tasks = 0;
  bool spawns_on_activate = false;
};

struct trainer {
  struct presence {
    explicit presence(diary* into) : seen(into) { ++seen->live_tasks; }
    presence(const presence&) = delete;
    presence& operator=(const presence&) = delete;
    ~presence() { --seen->live_tasks; }
    diary* seen;
  };

  void on_activate(grain_context& self) {
    seen->events.emplace_back("activate");
    if (seen->spawns_on_activate) {
      count_up(self, -1, false);
    }
  }

  /// `begun` is ahead of `ended` while it waits.
  task<int> retrain(int span_ms) {
    ++begun;
    unwrap(co_await sleep(milliseconds(span_ms)));
    co_return ++ended;
  }

  std::pair<int, int> status() const { return {begun, ended}; }
  int ticked() const { return ticks; }

  task<int> slow_status(int span_ms) const {
    unwrap(co_await sleep(milliseconds(span_ms)));
    co_return ended;
  }

  future<int> await_alert() const { return alert.get_future(); }
  void raise(int level) { std::exchange(alert, {}).set(level); }

  task<void> meddle(grain_context& self, const std::string& how) const {
    unwrap(co_await sleep(1ms));
    if (how == "save") {
      unwrap(co_await self.save());
    } else if (how == "queue") {
      self.queue();
    } else if (how == "remind") {
      self.remind<&trainer::raise>("r", {}, 1);
    } else if (how == "spawn") {
      self.spawn("t", [] {});
    } else if (how == "timer") {
      self.after("t", 1s, [] {});
    } else {
      self.deactivate();
    }
  }

  /// Each step is a key, then "!" for `relay` or "?" for `peek`.
  future<int> relay(grain_context& self, names steps) const {
    if (steps.empty()) {
      return future<int>(result<int>(0));
    }
    const auto step = steps.front();
    steps.erase(steps.begin());
    const auto next = self.cluster().grain<trainer>(step.substr(0, 1));
    return (step[1] == '?' ? next.call<&trainer::peek>(steps) : next.call<&trainer::relay>(steps))
        .transform([](int length) { return length + 1; });
  }
  future<int> peek(grain_context& self, names steps) const { return relay(self, std::move(steps)); }

  task<void> tick(grain_context& self, int times, bool saves) {
    const presence here(seen);
    for (int done = 0; done != times; ++done) {
      std::ignore = co_await sleep(100ms);
      seen->intrusions += begun != ended ? 1 : 0;
      ++ticks;
      if (saves) {
        self.queue().fill(self.buffer<int>("ticks", 1), ticks);
        unwrap(co_await self.save());
      }
    }
  }

  void count_up(grain_context& self, int times, bool saves) {
    self.spawn("count", [this, &self, times, saves] { return tick(self, times, saves); });
  }

  task<void> misuse(grain_context& self) {
    ++ticks;
    const auto cells = self.queue().allocate<int>(4);
    self.queue().copy(cells, cells);
    std::ignore = co_await sleep(1s);
    ++ticks;
  }

  void misuse_device(grain_context& self) {
    self.spawn("count", [this, &self] { return misuse(self); });
  }

  void fault_aside(grain_context& self) const {
    self.spawn("count", [&self] {
      const source code{"__global__ void give_up() { __trap(); }"};
      self.queue().launch(self.kernel<>(code, "give_up"), {});
      return self.queue().flush();
    });
  }

  future<std::vector<int>> cells(grain_context& self) const {
    return self.queue().download(self.buffer<int>("ticks", 1));
  }

  void halt(grain_context& self) { self.cancel_task("count"); }
  bool is_counting(grain_context& self) const { return self.has_task("count"); }

  diary* seen = nullptr;
  int begun = 0;
  int ended = 0;
  int ticks = 0;
  promise<int> alert{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(trainer, begun, ended, ticks)
GPUBRIDGE_GRAIN(trainer, "trainer", retrain, status, ticked, slow_status, await_alert, raise,
                meddle, relay, peek, count_up, misuse_device, fault_aside, cells, halt,
                is_counting);
GPUBRIDGE_INTERLEAVED(trainer, status, slow_status, await_alert, meddle, peek);

struct trainers {
  testing::options shape(std::size_t nodes = 1, saving policy = saving::checkpoints) {
    return {.nodes = nodes,
            .seed = 1,
            .grains = {host<trainer>({.idle_time = 5s, .saving = policy},
                                     [this] { return trainer{&seen}; })}};
  }

  diary seen;
};

TEST_CASE_FIXTURE(trainers, "an interleaved method runs while another waits, and no other does") {
  with_each_seed(shape(2), 5, [](testing::cluster& lab) {
    const auto mine = lab.connect().grain<trainer>("a");
    const auto theirs = lab.connect(1).grain<trainer>("a");
    auto first = mine.call<&trainer::retrain>(10'000);
    CHECK(must(mine.call<&trainer::status>().get()) == std::pair(1, 0));
    auto second = mine.call<&trainer::retrain>(10'000);
    auto behind_own_call = mine.call<&trainer::status>();
    lab.advance(1s);
    CHECK(must(theirs.call<&trainer::status>().get()) == std::pair(1, 0));
    auto plain = theirs.call<&trainer::ticked>();
    CHECK(must(behind_own_call.get()) == std::pair(2, 1));
    CHECK(!plain.is_ready());
    CHECK(must(second.get()) == 2);
    must(plain.get());
  });
}

TEST_CASE_FIXTURE(trainers, "interleaved calls wait for a promise, and keep their grain active") {
  auto all = shape();
  all.limits.waiting_calls = 3;
  testing::cluster lab(all);
  const auto grain = lab.connect().grain<trainer>("a");
  std::vector<future<int>> waiting;
  while (waiting.size() < 3) {
    waiting.push_back(grain.call<&trainer::await_alert>());
  }
  lab.advance(1min);
  check_error(grain.call<&trainer::status>().get(), errc::overloaded, "waiting_calls of 3");
  must(grain.call<&trainer::raise>(7).get());
  CHECK(must(when_all(std::move(waiting)).get()) == std::vector{7, 7, 7});
  CHECK(seen.events.size() == 1);
  lab.advance(10s);
  must(grain.call<&trainer::status>().get());
  CHECK(seen.events.size() == 2);
}

TEST_CASE_FIXTURE(trainers, "an interleaved method cannot change its grain") {
  testing::cluster lab(shape());
  const auto grain = lab.connect().grain<trainer>("a");
  auto waiting = grain.call<&trainer::retrain>(1000);
  for (const char* how : {"save", "queue", "remind", "spawn", "timer", "deactivate"}) {
    check_error(grain.call<&trainer::meddle>(how).get(), errc::unsupported,
                "an interleaved method cannot");
  }
  CHECK(must(waiting.get()) == 1);
}

TEST_CASE_FIXTURE(trainers, "a stop waits a second for interleaved calls, and loses no change") {
  testing::cluster lab(shape(1, saving::on_request));
  const auto grain = lab.connect().grain<trainer>("a");
  must(grain.call<&trainer::retrain>(0).get());
  auto endless = grain.call<&trainer::await_alert>();
  auto brief = grain.call<&trainer::slow_status>(500);
  lab.advance(50ms);
  const auto began = lab.now();
  must(lab.stop(0));
  CHECK(lab.now() - began < 3s);
  CHECK(must(brief.get()) == 1);
  check_error(endless.get(), errc::unavailable, "the grain is leaving");
  must(lab.restart(0));
  CHECK(must(grain.call<&trainer::status>().get()) == std::pair(1, 1));
}

TEST_CASE_FIXTURE(trainers, "who has read an unfinished change is told when a crash undoes it") {
  testing::cluster lab(shape(1, saving::every_call));
  const auto reader = lab.connect().grain<trainer>("a");
  auto waiting = lab.connect().grain<trainer>("a").call<&trainer::retrain>(60'000);
  lab.advance(2s);
  CHECK(must(reader.call<&trainer::status>().get()) == std::pair(1, 0));
  lab.advance(2s);
  lab.kill(0);
  must(lab.restart(0));
  CHECK(!waiting.get());
  check_error(reader.call<&trainer::status>().get(), errc::rolled_back);
  CHECK(must(reader.call<&trainer::status>().get()) == std::pair(0, 0));
}

TEST_CASE_FIXTURE(trainers, "a call back to an interleaved method is no cycle, unless it waits") {
  with_each_seed(shape(2), 4, [](testing::cluster& lab) {
    const auto grain = lab.connect().grain<trainer>("a");
    CHECK(must(grain.call<&trainer::relay>(names{"b!", "a?", "b?", "a?"}).get()) == 4);
    CHECK(must(grain.call<&trainer::peek>(names{"a!"}).get()) == 1);
    check_error(grain.call<&trainer::relay>(names{"b?", "a!"}).within(5s).get(), errc::call_cycle);
    check_error(grain.call<&trainer::relay>(names{"c!", "a?", "c!"}).within(5s).get(),
                errc::call_cycle);
  });
}

TEST_CASE_FIXTURE(trainers, "a background task goes on between calls, and keeps its grain active") {
  testing::cluster lab(shape());
  const auto grain = lab.connect().grain<trainer>("a");
  must(grain.call<&trainer::count_up>(200, false).get());
  lab.advance(1050ms);
  CHECK(must(grain.call<&trainer::ticked>().get()) == 10);
  must(grain.call<&trainer::retrain>(2000).get());
  CHECK(must(grain.call<&trainer::ticked>().get()) == 11);
  lab.advance(20s);
  CHECK(seen.events.size() == 1);
  CHECK(seen.intrusions == 0);
  CHECK(seen.live_tasks == 0);
  lab.kill(0);
  must(lab.restart(0));
  CHECK(must(lab.connect().grain<trainer>("a").call<&trainer::ticked>().get()) == 200);
}

TEST_CASE_FIXTURE(trainers, "a background task is destroyed where it waits") {
  testing::cluster lab(shape());
  const auto grain = lab.connect().grain<trainer>("a");
  must(grain.call<&trainer::count_up>(-1, false).get());
  lab.advance(350ms);
  CHECK(must(grain.call<&trainer::is_counting>().get()));
  CHECK(seen.live_tasks == 1);
  SUBCASE("when it is cancelled") {
    must(grain.call<&trainer::halt>().get());
  }
  SUBCASE("when it is replaced") {
    must(grain.call<&trainer::count_up>(0, false).get());
  }
  SUBCASE("when its node stops") {
    must(lab.restart(0));
  }
  lab.advance(1s);
  CHECK(seen.live_tasks == 0);
  CHECK(!must(grain.call<&trainer::is_counting>().get()));
  CHECK(must(grain.call<&trainer::ticked>().get()) == 3);
}

TEST_CASE_FIXTURE(trainers, "a background task uses the device and saves as a method does") {
  testing::cluster lab(shape(1, saving::on_request));
  const auto grain = lab.connect().grain<trainer>("a");
  must(grain.call<&trainer::count_up>(20, true).get());
  while (must(grain.call<&trainer::is_counting>().get())) {
    must(grain.call<&trainer::retrain>(7).get());
  }
  must(grain.call<&trainer::misuse_device>().get());
  lab.advance(3s);
  CHECK(!must(grain.call<&trainer::is_counting>().get()));
  const auto fresh = lab.connect().grain<trainer>("a");
  CHECK(must(fresh.call<&trainer::ticked>().get()) == 20);
  lab.kill(0);
  must(lab.restart(0));
  const auto later = lab.connect().grain<trainer>("a");
  CHECK(must(later.call<&trainer::ticked>().get()) == 20);
  CHECK(must(later.call<&trainer::cells>().get()) == std::vector{20});
  CHECK(seen.intrusions == 0);
}

TEST_CASE_FIXTURE(trainers, "a kernel that faults under a background task undoes the calls too") {
  testing::cluster lab(shape(1, saving::on_request));
  const auto grain = lab.connect().grain<trainer>("a");
  auto waiting = lab.connect().grain<trainer>("a").call<&trainer::await_alert>();
  must(grain.call<&trainer::retrain>(0).get());
  must(grain.call<&trainer::fault_aside>().get());
  check_error(waiting.get(), errc::unavailable, "back to its last save");
  check_error(grain.call<&trainer::status>().get(), errc::rolled_back);
  CHECK(must(grain.call<&trainer::status>().get()) == std::pair(0, 0));
}

TEST_CASE("sleep takes virtual time, and a promise reaches all its futures or fails them") {
  testing::cluster lab({.nodes = 1, .seed = 1});
  const auto began = lab.now();
  must(sleep(90s).get());
  CHECK(std::chrono::round<std::chrono::seconds>(lab.now() - began) == 90s);
  check_error(sleep(1h).within(1s).get(), errc::timed_out);

  std::optional<promise<std::string>> word(std::in_place);
  auto early = word->get_future();
  check_error(word->get_future().within(1s).get(), errc::timed_out);
  CHECK(!word->is_set());
  CHECK(word->set("first"));
  CHECK(!word->set("second"));
  CHECK(must(early.get()) == "first");
  CHECK(must(word->get_future().get()) == "first");
  auto orphan = word.emplace().get_future();
  word.reset();
  check_error(orphan.get(), errc::cancelled, "without being set");
}

TEST_CASE_FIXTURE(trainers, "under faults, what runs beside the turns keeps order and ends") {
  seen.spawns_on_activate = true;
  int unfinished_seen = 0;
  with_each_seed(shape(3, saving::every_call), 12, [&](testing::cluster& lab) {
    std::atomic<bool> is_over = false;
    std::vector<future<void>> callers;
    for (const char* key : {"a", "a", "b", "c"}) {
      callers.push_back(lab.spawn([&, grain = lab.connect().grain<trainer>(key)] {
        int acknowledged = 0;
        while (!is_over) {
          auto slow = grain.call<&trainer::slow_status>(static_cast<int>(lab.random(3000)));
          auto written = grain.call<&trainer::retrain>(static_cast<int>(lab.random(400)));
          const auto read = grain.call<&trainer::status>().get();
          const auto count = written.get();
          const auto late = slow.get();
          REQUIRE((late || late.error().code != errc::timed_out));
          if (read) {
            REQUIRE(read->second >= acknowledged);
            REQUIRE(read->first - read->second <= 1);
            REQUIRE((!count || read->first >= *count)); // It has not passed its caller's call.
            unfinished_seen += read->first - read->second;
          }
          acknowledged = count.value_or(acknowledged);
          lab.advance(20ms);
        }
        REQUIRE(acknowledged > 0);
      }));
    }
    for (int fault = 0; fault < 6; ++fault) {
      upheave(lab);
    }
    is_over = true;
    must(when_all(std::move(callers)).get());
    lab.advance(10s);
    const auto grain = lab.connect().grain<trainer>("a");
    const int ticks = must(grain.call<&trainer::ticked>().get());
    lab.advance(1s);
    CHECK(must(grain.call<&trainer::ticked>().get()) >= ticks + 8);
    for (const std::size_t node : {2, 1, 0}) {
      must(lab.stop(node));
    }
  });
  CHECK(seen.intrusions == 0);
  CHECK(unfinished_seen > 100);
}

} // namespace
} // namespace gpubridge::test
