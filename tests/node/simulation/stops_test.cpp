// Nodes that stop while their grains are at work.

#include <gpubridge/stream.hpp>

#include <atomic>

#include "tests/node/simulation/subjects.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

constexpr int links = 20;

struct link_in_chain {
  /// Endless if `left` is negative.
  void hop(grain_context& self, int left) {
    ++count;
    if (left != 1) {
      const auto next = ((std::stoi(self.key()) * 7) + std::abs(left)) % links;
      self.cluster().grain<link_in_chain>(std::to_string(next)).send<&link_in_chain::hop>(left - 1);
    }
  }

  task<void> pay(grain_context& self, std::string to) {
    const auto payee = self.cluster().grain<link_in_chain>(to);
    unwrap(co_await payee.call<&link_in_chain::hop>(1));
    --count;
  }

  task<void> pay_for_ever(grain_context& self, std::string to) {
    while (true) {
      unwrap(co_await pay(self, to));
    }
  }

  int total() const { return count; }

  int count = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(link_in_chain, count)
GPUBRIDGE_GRAIN(link_in_chain, "link", hop, pay, pay_for_ever, total);

/// It leaves only when it is released.
struct straggler {
  future<void> on_deactivate() const { return gate->hold(); }
  int add(int amount) { return count += amount; }

  std::shared_ptr<witness> gate;
  int count = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(straggler, count)
GPUBRIDGE_GRAIN(straggler, "straggler", add);

struct streamer {
  static constexpr bool saves_fields = false;

  /// The sink waits to be released, and then notes "item" for each.
  void drop_stream(grain_context& self, int items) const {
    unwrap(pipeline<int>(self.cluster(), {.max_age = 1h})
               .into([shared = seen](const std::vector<int>& all) {
                 unwrap(shared->hold().get());
                 std::ranges::for_each(all, [&](int) { shared->note("item"); });
               })
               .push(std::vector(items, 0)));
  }

  std::shared_ptr<witness> seen;
};
GPUBRIDGE_GRAIN(streamer, "streamer", drop_stream);

struct three_nodes {
  grain_ref<link_in_chain> link(int key) const {
    return client.grain<link_in_chain>(std::to_string(key));
  }

  void stop_in_turn() {
    for (std::size_t node = 0; node < lab.size(); ++node) {
      must(lab.stop(node));
    }
  }

  void stop_together() {
    std::vector<future<void>> stops;
    stops.reserve(lab.size());
    for (std::size_t node = 0; node < lab.size(); ++node) {
      stops.push_back(lab.spawn([this, node] {
        lab.advance(1ms * lab.random(20));
        unwrap(lab.stop(node));
      }));
    }
    must(when_all(std::move(stops)).get());
  }

  void start_all() {
    for (std::size_t node = 0; node < lab.size(); ++node) {
      if (!lab.is_running(node)) {
        must(lab.restart(node));
      }
    }
  }

  int total() const {
    int sum = 0;
    for (int key = 0; key < links; ++key) {
      sum += must(link(key).call<&link_in_chain::total>().get());
    }
    return sum;
  }

  testing::cluster lab{{.nodes = 3,
                        .seed = by_each_seed(12),
                        .grains = {host<link_in_chain>({.placement = placement::by_hash()})}}};
  cluster client = lab.connect(2, {.grain_patience = 5min});
};

TEST_CASE("the first node waits for those that have not yet heard of its restart") {
  for (auto pause = 0ms; pause < 600ms; pause += 100ms) {
    CAPTURE(pause.count());
    three_nodes nodes;
    nodes.total();
    must(nodes.lab.restart(0));
    int answered = 0;
    std::atomic<bool> is_over = false;
    auto caller = nodes.lab.spawn([&] {
      for (int key = 0; !is_over; key = (key + 1) % links, nodes.lab.advance(1ms)) {
        answered += nodes.link(key).call<&link_in_chain::hop>(1).get() ? 1 : 0;
      }
    });
    nodes.lab.advance(pause);
    nodes.stop_in_turn();
    is_over = true;
    nodes.start_all();
    must(caller.get());
    nodes.client = nodes.lab.connect(0);
    CHECK(nodes.total() == answered);
  }
}

void check_chains_end(const std::function<void(three_nodes&)>& stop) {
  constexpr int chains = 5;
  constexpr int hops = 400;
  three_nodes nodes;
  for (int key = 0; key < chains; ++key) {
    must(nodes.link(key).call<&link_in_chain::hop>(hops).get());
  }
  const auto began = nodes.lab.now();
  stop(nodes);
  CHECK(nodes.lab.now() - began < 5s);
  nodes.lab.advance(1min);
  nodes.start_all();
  CHECK(nodes.total() == chains * hops);
}

TEST_CASE("chains of one-way calls reach their ends, however the nodes stop") {
  SUBCASE("the first one first") {
    check_chains_end(&three_nodes::stop_in_turn);
  }
  SUBCASE("the first one alone") {
    check_chains_end([](three_nodes& nodes) { must(nodes.lab.stop(0)); });
  }
  SUBCASE("together") {
    check_chains_end(&three_nodes::stop_together);
  }
}

TEST_CASE_FIXTURE(three_nodes, "a grain that awaits another is saved when the first node stops") {
  int paid = 0;
  std::atomic<bool> is_over = false;
  std::vector<future<void>> payers;
  payers.reserve(4);
  for (int key = 0; key < 4; ++key) {
    payers.push_back(lab.spawn([&, key] {
      while (!is_over) {
        unwrap(link(key).call<&link_in_chain::pay>(std::to_string(10 + key)).get());
        ++paid;
      }
    }));
  }
  lab.advance(50ms);
  stop_in_turn();
  is_over = true;
  start_all();
  must(when_all(std::move(payers)).get());
  CHECK(paid > 100);
  CHECK(total() == 0);
}

TEST_CASE("work that never ends does not keep the first node, and loses nothing by its absence") {
  testing::cluster lab({.nodes = 3,
                        .seed = 1,
                        .grains = {host<link_in_chain>({.placement = placement::by_hash()})}});
  const auto client = lab.connect(1);
  const auto total_of = [&](const char* key) {
    return must(lab.connect().grain<link_in_chain>(key).call<&link_in_chain::total>().get());
  };
  must(lab.stop(2));
  SUBCASE("one-way calls go on when it is back") {
    must(client.grain<link_in_chain>("0").call<&link_in_chain::hop>(-1).get());
    must(lab.stop(0));
    lab.advance(2min);
    must(lab.restart(0));
    lab.advance(1s);
    const auto before = total_of("0") + total_of("1");
    lab.advance(100ms);
    CHECK(total_of("0") + total_of("1") > before);
  }
  SUBCASE("a method that keeps waiting is failed, and its grain saved") {
    must(lab.restart(0, {}));
    auto endless = client.grain<link_in_chain>("payer").call<&link_in_chain::pay_for_ever>("payee");
    lab.advance(1s);
    must(lab.stop(0));
    check_error(endless.get(), errc::unavailable, "cluster store is stopping");
    lab.kill(1);
    must(lab.restart(0));
    must(lab.restart(1));
    CHECK(total_of("payer") < -100);
  }
}

TEST_CASE("the first node does not wait for one that has gone, though its disk is full") {
  simulated_subjects fixture;
  fixture.options.placement = placement::pinned("node1:7400");
  const auto client = fixture.connect(2, 1);
  auto& lab = *fixture.lab;
  client.grain<subject>("k").send<&subject::hold>();
  fixture.seen->await("hold k");
  auto other = lab.spawn([&] { std::ignore = lab.stop(1); });
  lab.advance(1s);
  lab.fill_disk(0);
  fixture.seen->release();
  must(other.get());
  REQUIRE(must(client.nodes().get()).size() == 2);
  const auto began = lab.now();
  must(lab.stop(0));
  CHECK(lab.now() - began < 1s);
}

TEST_CASE_FIXTURE(simulated_subjects, "a drain goes on for as long as grains are being saved") {
  std::vector<std::shared_ptr<witness>> gates;
  more_types = {host<straggler>({.saving = saving::on_request}, [&] {
    return straggler{gates.emplace_back(std::make_shared<witness>())};
  })};
  constexpr int count = 40;
  const auto add_to_all = [&](const cluster& client) {
    int total = 0;
    for (int key = 0; key < count; ++key) {
      total += must(client.grain<straggler>(std::to_string(key)).call<&straggler::add>(1).get());
    }
    return total;
  };
  add_to_all(connect());
  auto stopped = lab->spawn([&] { must(lab->stop(0)); });
  // Together they take four times as long as a drain may go on without progress.
  for (const auto& gate : std::exchange(gates, {})) {
    lab->advance(node::default_drain_time / 10);
    REQUIRE_FALSE(stopped.is_ready());
    gate->release();
  }
  must(stopped.get());
  must(lab->restart(0));
  CHECK(add_to_all(lab->connect()) == 2 * count);
  lab->kill(0);
}

TEST_CASE_FIXTURE(simulated_subjects,
                  "a node that stops waits for the streams that its grains dropped") {
  more_types = {host<streamer>({}, [this] { return streamer{seen}; })};
  must(connect().grain<streamer>("k").call<&streamer::drop_stream>(3).get());
  auto stopped = lab->spawn([&] { must(lab->stop(0)); });
  lab->advance(node::default_drain_time / 4);
  CHECK_FALSE(stopped.is_ready());
  seen->release();
  must(stopped.get());
  CHECK(seen->count("item") == 3);
}

TEST_CASE("the first node fails its stop if another cannot save") {
  simulated_subjects fixture;
  fixture.options.placement = placement::pinned("node1:7400");
  const auto grain = fixture.connect(2, 1).grain<subject>("k");
  fixture.lab->fill_disk(1);
  must(grain.call<&subject::bump>(100'000, 1).get());
  check_error(fixture.lab->stop(0), errc::timed_out, "1 grains of other nodes are not saved");
}

} // namespace
} // namespace gpubridge::test
