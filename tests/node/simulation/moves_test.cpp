// Grains that move: on request, for a method that their node lacks, and to even out the load.

#include <atomic>
#include <map>
#include <numeric>

#include <gpubridge/grain_admin.hpp>
#include <gpubridge/grain_set.hpp>
#include <gpubridge/trace.hpp>

#include "tests/node/simulation/upheaval.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using numbers = std::vector<int>;

struct whereabouts {
  std::map<std::string, std::string> nodes;
  int activations = 0;
  std::vector<std::string> rung;
};

struct diary {
  void on_activate(grain_context& self) const {
    seen->nodes[self.key()] = self.queue().device().info().node;
    ++seen->activations;
  }

  int note(grain_context& self, int number) {
    notes.push_back(number);
    self.queue().fill(self.buffer<int>("last", 1), number);
    return static_cast<int>(notes.size());
  }
  numbers all() const { return notes; }
  future<numbers> last(grain_context& self) const {
    return self.queue().download(self.buffer<int>("last", 1));
  }
  void touch() const {}
  void hold(grain_context& self, std::size_t size_bytes) const {
    self.buffer<std::uint8_t>("held", size_bytes);
  }
  task<void> doze(int seconds) const { unwrap(co_await sleep(std::chrono::seconds(seconds))); }
  void pass_on(grain_context& self, const std::string& to, int number) const {
    self.cluster().grain("diary", to).send_by_name("note", unwrap(cbor_arguments(number)));
  }
  void ring_later(grain_context& self) const {
    self.after("bell", 5min, [this, &self] { seen->rung.push_back(self.key()); });
  }
  /// Only the later release has it.
  int sum() const { return std::reduce(notes.begin(), notes.end()); }

  whereabouts* seen = nullptr;
  numbers notes{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(diary, notes)
GPUBRIDGE_GRAIN(diary, "diary", note, all, last, touch, hold, doze, pass_on, ring_later, sum);

numbers counting_to(int end) {
  numbers all(end);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::vector<std::string> keys_to(int end) {
  std::vector<std::string> keys(end);
  std::ranges::transform(counting_to(end), keys.begin(), [](int n) { return std::to_string(n); });
  return keys;
}

struct diaries {
  grain_type release(grain_options options = {}) {
    return host<diary>(std::move(options), [this] { return diary{&seen}; });
  }

  grain_type earlier_release(grain_options options = {}) {
    auto type = release(std::move(options));
    type.behaviour.methods.pop_back();
    return type;
  }

  testing::options shape(grain_options options = {}, std::size_t nodes = 3) {
    return {.nodes = nodes, .seed = 1, .grains = {release(std::move(options))}};
  }

  std::size_t node_of(const testing::cluster& lab, const std::string& key) const {
    return lab.node_at(seen.nodes.at(key));
  }

  std::ptrdiff_t count_on(const testing::cluster& lab, std::size_t node) const {
    return std::ranges::count(seen.nodes, lab.address(node),
                              [](const auto& each) { return each.second; });
  }

  /// Calls each of them 20 times a second.
  static void keep_busy(testing::cluster& lab, const grain_set<diary>& all, int seconds) {
    for (const auto end = lab.now() + std::chrono::seconds(seconds); lab.now() < end;) {
      const auto next = lab.now() + 50ms;
      must(all.call<&diary::touch>().get());
      lab.advance(std::max<std::chrono::nanoseconds>(next - lab.now(), 0ms));
    }
  }

  whereabouts seen;
};

TEST_CASE_FIXTURE(diaries, "a grain moves with its unsaved state, and its calls keep their order") {
  with_each_seed(shape({.saving = saving::on_request}), 6, [&](testing::cluster& lab) {
    const auto grain = lab.connect().grain<diary>("a");
    const auto relay = lab.connect(1).grain<diary>("relay");
    std::atomic<bool> is_over = false;
    int sent = 0;
    auto sending = lab.spawn([&] {
      for (; !is_over; lab.advance(std::chrono::microseconds(lab.random(4000)))) {
        relay.send<&diary::pass_on>("b", sent);
        grain.send<&diary::note>(sent++);
      }
    });
    const grain_admin admin(lab.connect(2));
    for (int turn = 0; turn < 12; ++turn) {
      lab.advance(40ms);
      const auto* const key = std::array{"a", "relay", "b"}.at(turn % 3);
      const auto to = (node_of(lab, key) + 1 + lab.random(2)) % 3;
      must(admin.move("diary", key, lab.address(to)).get());
      lab.advance(50ms);
      CHECK(node_of(lab, key) == to);
    }
    is_over = true;
    must(sending.get());
    must(relay.flush().get());
    lab.advance(1s);
    CHECK(must(grain.call<&diary::all>().get()) == counting_to(sent));
    CHECK(must(grain.call<&diary::last>().get()) == numbers{sent - 1});
    CHECK(must(lab.connect().grain<diary>("b").call<&diary::all>().get()) == counting_to(sent));
    must(grain.flush().get());
  });
}

TEST_CASE_FIXTURE(diaries, "a move that cannot be made says why, and the grain goes on") {
  testing::cluster lab(shape({.saving = saving::on_request}));
  const auto client = lab.connect();
  const grain_admin admin(client);
  const auto grain = client.grain<diary>("a");
  must(admin.move("diary", "a", lab.address(1)).get());
  must(grain.call<&diary::note>(7).get());
  CHECK(node_of(lab, "a") == 1);

  check_error(admin.move("diary", "a", "nowhere:1").get(), errc::invalid_argument, "nowhere:1");
  check_error(admin.move("gpubridge.compiler", "", lab.address(1)).get(), errc::invalid_argument,
              "stateless worker");
  lab.fill_disk(0);
  CHECK_FALSE(admin.move("diary", "a", lab.address(2)).get());
  lab.free_disk(0);
  lab.advance(10s);
  auto dozing = grain.call<&diary::doze>(120);
  lab.advance(1s);
  check_error(admin.move("diary", "a", lab.address(2)).get(), errc::unavailable,
              "its present call has not ended");
  must(dozing.get());
  must(lab.restart(2, {}));
  check_error(admin.move("diary", "a", lab.address(2)).get(), errc::unknown_type, "does not have");
  CHECK(node_of(lab, "a") == 1);
  CHECK(must(grain.call<&diary::all>().get()) == numbers{7});
}

TEST_CASE_FIXTURE(diaries, "a cache does not move, since it would lose its contents") {
  testing::cluster lab(shape({.saving = saving::never}));
  const auto grain = lab.connect().grain<diary>("a");
  must(grain.call<&diary::note>(7).get());
  const auto elsewhere = lab.address((node_of(lab, "a") + 1) % 3);
  check_error(grain_admin(lab.connect()).move("diary", "a", elsewhere).get(), errc::unsupported,
              "saving::never");
  CHECK(must(grain.call<&diary::all>().get()) == numbers{7});
}

TEST_CASE_FIXTURE(diaries, "under faults, moves lose no answered call, and repeat none") {
  with_each_seed(shape({.saving = saving::every_call}), 8, [&](testing::cluster& lab) {
    std::atomic<bool> is_over = false;
    numbers answered;
    int moves = 0;
    auto calling = lab.spawn([&, grain = lab.connect().grain<diary>("a")] {
      for (int number = 0; !is_over; ++number, lab.advance(100ms)) {
        if (grain.call<&diary::note>(number).get()) {
          answered.push_back(number);
        }
      }
    });
    auto moving = lab.spawn([&, admin = grain_admin(lab.connect(1))] {
      for (; !is_over; lab.advance(std::chrono::milliseconds(lab.random(300)))) {
        moves += admin.move("diary", "a", lab.address(lab.random(3))).get() ? 1 : 0;
      }
    });
    for (int fault = 0; fault < 6; ++fault) {
      upheave(lab);
    }
    lab.advance(10s);
    is_over = true;
    must(calling.get());
    must(moving.get());
    const auto notes = must(lab.connect().grain<diary>("a").call<&diary::all>().get());
    CHECK(moves > 20);
    CHECK(answered.size() > 50);
    CHECK(std::ranges::adjacent_find(notes, std::greater_equal()) == notes.end());
    CHECK(std::ranges::includes(notes, answered));
  });
}

TEST_CASE_FIXTURE(diaries, "during an upgrade, a call of a new method goes to a node that has it") {
  grain_options options;
  SUBCASE("a grain") {}
  SUBCASE("a stateless worker") {
    options.workers = 1;
  }
  with_each_seed({.grains = {earlier_release(options)}}, 4, [&](testing::cluster& lab) {
    const auto client = lab.connect();
    for (const auto& key : keys_to(9)) {
      must(client.grain<diary>(key).call<&diary::note>(1).get());
    }
    check_error(client.grain<diary>("0").call<&diary::sum>().get(), errc::unknown_method,
                "it has: note");
    must(lab.restart(2, {release(options)}));
    lab.advance(3s);
    for (const auto& key : keys_to(12)) {
      const auto grain = client.grain<diary>(key);
      grain.send<&diary::note>(10);
      auto total = grain.call<&diary::sum>();
      auto mistyped = grain.call_by_name("sun", unwrap(cbor_arguments()));
      grain.send<&diary::note>(100);
      const auto found = must(total.get());
      check_error(mistyped.get(), errc::unknown_method, "'sun'");
      must(grain.flush().get());
      if (options.workers == 0) {
        CHECK(found == (std::stoi(key) < 9 ? 11 : 10));
        CHECK(must(grain.call<&diary::sum>().get()) == found + 100);
        CHECK(node_of(lab, key) == 2);
      }
    }
  });
}

TEST_CASE_FIXTURE(diaries, "a node that joins gets its share of the load, and then nothing moves") {
  testing::cluster lab(shape({}, 4));
  must(lab.stop(3));
  const auto client = lab.connect();
  const auto busy = client.grains<diary>(keys_to(120));
  must(busy.call<&diary::note>(5).get());
  // These weigh nothing, however many they are.
  for (int key = 0; key < 100; ++key) {
    must(client.grain<diary>("idle " + std::to_string(key)).call<&diary::touch>().get());
  }
  keep_busy(lab, busy, 20);
  CHECK(seen.activations == 220);

  must(lab.restart(3));
  keep_busy(lab, busy, 50);
  CHECK(count_on(lab, 3) >= 25);
  CHECK(count_on(lab, 3) <= 33);
  CHECK(seen.activations - 220 <= count_on(lab, 3) + 2);
  const auto settled = seen.activations;
  keep_busy(lab, busy, 80);
  CHECK(seen.activations == settled);
  CHECK(must(busy.call<&diary::all>().get()) == std::vector(120, numbers{5}));
}

TEST_CASE_FIXTURE(diaries, "grains that are seldom called are shared out as quickly") {
  testing::cluster lab(shape({}, 2));
  must(lab.stop(1));
  const auto client = lab.connect();
  std::vector<std::vector<std::string>> turns(30);
  for (int key = 0; key < 600; ++key) {
    turns[key % 30].insert(turns[key % 30].end(), 40, std::to_string(key));
  }
  // Each has a burst of calls twice a minute.
  for (int second = 0; second < 110; ++second) {
    if (second == 60) {
      must(lab.restart(1));
    }
    const auto next = lab.now() + 1s;
    must(client.grains<diary>(turns[second % 30]).call<&diary::touch>().get());
    lab.advance(std::max<std::chrono::nanoseconds>(next - lab.now(), 0ms));
  }
  CHECK(count_on(lab, 1) >= 200);
  CHECK(count_on(lab, 1) <= 380);
}

TEST_CASE_FIXTURE(diaries, "a trace has each call's grain, caller and waiting time") {
  testing::cluster lab(shape());
  const auto client = lab.connect();
  must(client.grains<diary>({"a", "b"}).call<&diary::touch>().get());
  const auto recording = must(start_trace(client).get());
  auto dozing = lab.connect().grain<diary>("b").call<&diary::doze>(2);
  lab.advance(500ms);
  must(client.grain<diary>("a").call<&diary::pass_on>("b", 1).get());
  must(dozing.get());
  lab.advance(1s);
  const auto spans = must(recording.finish().get()).json;
  INFO(spans);
  CHECK(spans.find("diary/a, called by client ") != std::string::npos);
  const std::string_view late = "diary/b, called by diary/a, waited ";
  REQUIRE(spans.find(late) != std::string::npos);
  CHECK(std::stod(spans.substr(spans.find(late) + late.size())) ==
        doctest::Approx(1500).epsilon(0.1));
}

TEST_CASE_FIXTURE(diaries, "device memory is evened out too") {
  auto small = shape({}, 2);
  small.device_memory_bytes = 64 << 20;
  testing::cluster lab(small);
  must(lab.stop(1));
  must(lab.connect().grains<diary>(keys_to(12)).call<&diary::hold>(1 << 20).get());
  must(lab.restart(1));
  lab.advance(2min);
  CHECK(count_on(lab, 1) == 6);
  CHECK(seen.activations == 18);
}

TEST_CASE_FIXTURE(diaries, "the rebalancer leaves alone what a move would harm") {
  grain_options options;
  std::function<void(testing::cluster&, const grain_set<diary>&)> prepare = [](auto&, auto&) {};
  auto joining = release();
  std::size_t bells = 0;
  SUBCASE("a type with a policy") {
    options.placement = placement::prefer_local();
  }
  SUBCASE("a cache") {
    options.saving = saving::never;
  }
  SUBCASE("a grain whose call has set a timer") {
    prepare = [](auto&, const auto& all) { must(all.template call<&diary::ring_later>().get()); };
    bells = 60;
  }
  SUBCASE("a grain that an operator has placed") {
    prepare = [](testing::cluster& lab, auto&) {
      for (const auto& key : keys_to(60)) {
        must(grain_admin(lab.connect()).move("diary", key, lab.address(0)).get());
      }
    };
  }
  SUBCASE("a grain that would go to an earlier release") {
    joining = earlier_release();
  }
  testing::cluster lab(shape(options, 2));
  must(lab.stop(1));
  const auto busy = lab.connect().grains<diary>(keys_to(60));
  prepare(lab, busy);
  must(busy.call<&diary::touch>().get());
  lab.advance(61s);
  must(lab.restart(1, {joining}));
  keep_busy(lab, busy, 25);
  CHECK(seen.activations == 60);
  lab.advance(5min);
  CHECK(seen.rung.size() == bells);
}

} // namespace
} // namespace gpubridge::test
