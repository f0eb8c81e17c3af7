// What becomes of the calls and streams that grains have started, when their node stops.

#include <future>
#include <list>

#include <gpubridge/stream.hpp>

#include "tests/node/grains/subject.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

/// The methods that start work first wait to be released.
struct payer {
  void on_deactivate(grain_context& self) const {
    if (!heir.empty()) {
      send(self, heir, "add", 1);
    }
  }

  int add(int amount) { return balance += amount; }
  void bequeath(std::string key) { heir = std::move(key); }

  task<void> post(grain_context& self, std::string key, int calls) const {
    unwrap(co_await hold());
    for (int call = 0; call < calls; ++call) {
      send(self, key, "add", 1);
    }
  }

  task<void> pay(grain_context& self, std::string key, int amount) {
    unwrap(co_await hold());
    balance -= amount;
    auto paid = self.cluster().grain("payer", key).call_by_name("add", *cbor_arguments(amount));
    unwrap(co_await std::move(paid));
  }

  task<void> feed(grain_context& self, std::string key, int items) const {
    unwrap(co_await hold());
    drop_stream(self, key, items);
  }

  /// Each grain of the chain is new. A negative number of `hops` goes on for ever.
  task<void> pass_on(grain_context& self, int hops) {
    unwrap(co_await hold());
    ++balance;
    if (hops != 0) {
      send(self, "hop" + std::to_string(hops - 1), "pass_on", hops - 1);
    }
  }

  void tick(grain_context& self) const {
    self.every("tick", 1ms, [&self] { send(self, "ticks", "add", 1); });
  }

  static void send(grain_context& self, const std::string& key, const char* method, int number) {
    self.cluster().grain("payer", key).send_by_name(method, *cbor_arguments(number));
  }

  static void drop_stream(grain_context& self, const std::string& key, int items) {
    const source copy{"__global__ void copy(const int* in, int* out, size_t n) {"
                      "  const size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;"
                      "  if (i < n) out[i] = in[i]; }"};
    const auto sink = self.cluster().grain("payer", key);
    unwrap(pipeline<int>(self.cluster())
               .launch(self.kernel<const int*, int*, std::size_t>(copy, "copy"))
               .into([sink](const std::vector<int>& all) {
                 unwrap(sink.call_by_name("add", *cbor_arguments(all.size())).get());
               })
               .push(std::vector(items, 0)));
  }

  future<void> hold() const {
    seen->note("hold");
    return seen->hold();
  }

  std::shared_ptr<witness> seen;
  int balance = 0;
  std::string heir{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(payer, balance, heir)
GPUBRIDGE_GRAIN(payer, "payer", add, bequeath, post, pay, feed, pass_on, tick);

struct payer_nodes {
  node::server& start() {
    node::server_options wanted;
    wanted.resources = {.devices = {"cpu"},
                        .cache_dir = folder.path() / "cache",
                        .grains = {host<payer>({.placement = placement::prefer_local()},
                                               [shared = seen] { return payer{shared}; })},
                        .data_dir =
                            nodes.empty() ? folder.path() / "data" : std::filesystem::path(),
                        .state_dir = folder.path() / "state"};
    wanted.listen = "127.0.0.1:0";
    wanted.join = nodes.empty() ? "" : nodes.front()->address();
    wanted.drain_time = drain_time;
    wanted.node_timeout = 1min;
    nodes.push_back(must(node::server::start(wanted)));
    clients.push_back(connect(nodes.back()->address(), {.timeout = 2min, .node_timeout = 1min}));
    return *nodes.back();
  }

  /// A new one is placed on that node.
  grain_ref<payer> grain(const std::string& key, std::size_t node = 0) {
    if (nodes.empty()) {
      start();
    }
    return clients.at(node).grain<payer>(key);
  }

  int balance(const std::string& key) { return must(grain(key).call<&payer::add>(0).get()); }

  /// Drains the nodes from `first` on, releases the grains meanwhile, and then ends all nodes.
  result<void> stop(std::size_t first = 0) {
    std::list<std::future<result<void>>> drains;
    for (auto index = first; index < nodes.size(); ++index) {
      drains.push_back(std::async(std::launch::async,
                                  [&leaving = *nodes[index]] { return leaving.drain([] {}); }));
    }
    eventually([&] {
      const auto members = must(clients.front().nodes().get());
      return std::ranges::count_if(members, &node_info::is_draining) == std::ssize(drains);
    });
    seen->release();
    result<void> outcome;
    // The first node stays until the others have gone.
    for (; !drains.empty(); drains.pop_back(), nodes.pop_back()) {
      const auto drained = drains.back().get();
      outcome = outcome ? drained : outcome;
    }
    while (!nodes.empty()) {
      nodes.pop_back();
    }
    clients.clear();
    return outcome;
  }

  std::chrono::milliseconds drain_time = 20s;
  std::shared_ptr<witness> seen = std::make_shared<witness>();
  scratch_dir folder;
  std::vector<std::unique_ptr<node::server>> nodes;
  std::vector<cluster> clients;
};

TEST_CASE_FIXTURE(payer_nodes, "a drain delivers the one-way calls of its grains") {
  std::size_t home = 0;
  std::size_t first_to_stop = 0;
  start();
  SUBCASE("to a grain that is not active") {}
  SUBCASE("on a lone node") {
    balance("to");
  }
  SUBCASE("to another node") {
    start();
    home = first_to_stop = 1;
    balance("to");
  }
  SUBCASE("to a grain that moves") {
    start();
    home = first_to_stop = 1;
    must(grain("to", 1).call<&payer::add>(0).get());
  }
  auto posted = grain("from", home).call<&payer::post>("to", 3000);
  seen->await("hold");
  must(stop(first_to_stop));
  must(posted.get());
  CHECK(balance("to") == 3000);
}

TEST_CASE_FIXTURE(payer_nodes, "a drain serves the calls that its grains wait for") {
  balance("to");
  auto paid = grain("from").call<&payer::pay>("to", 5);
  seen->await("hold");
  must(stop());
  must(paid.get());
  CHECK(balance("from") == -5);
  CHECK(balance("to") == 5);
}

TEST_CASE_FIXTURE(payer_nodes, "nodes that drain together serve each other's grains") {
  start();
  start();
  must(grain("to0", 0).call<&payer::add>(0).get());
  must(grain("to1", 1).call<&payer::add>(0).get());
  auto there = grain("from0", 0).call<&payer::pay>("to1", 5);
  auto back = grain("from1", 1).call<&payer::pay>("to0", 7);
  seen->await("hold", 2);
  must(stop());
  must(there.get());
  must(back.get());
  CHECK(balance("to0") == 7);
  CHECK(balance("to1") == 5);
}

TEST_CASE_FIXTURE(payer_nodes, "a drain finishes a stream whose sink calls a grain") {
  auto fed = grain("from").call<&payer::feed>("to", 1000);
  seen->await("hold");
  must(stop());
  must(fed.get());
  CHECK(balance("to") == 1000);
}

TEST_CASE_FIXTURE(payer_nodes, "a drain follows a chain of calls to its end") {
  grain("first").send<&payer::pass_on>(100);
  seen->await("hold");
  must(stop());
  CHECK(balance("hop0") == 1);
}

TEST_CASE_FIXTURE(payer_nodes, "a drain delivers the calls of on_deactivate") {
  must(grain("parent").call<&payer::bequeath>("grandparent").get());
  must(stop());
  for (int child = 0; child < 600; ++child) {
    grain(std::to_string(child)).send<&payer::bequeath>("parent");
  }
  for (int child = 0; child < 600; ++child) {
    must(grain(std::to_string(child)).flush().get());
  }
  must(stop());
  CHECK(balance("parent") == 600);
  CHECK(balance("grandparent") == 2);
}

TEST_CASE_FIXTURE(payer_nodes, "a drain fires no timers") {
  must(grain("clock").call<&payer::tick>().get());
  eventually([&] { return balance("ticks") > 0; });
  must(stop());
}

TEST_CASE_FIXTURE(payer_nodes, "a drain cuts off work that never ends, saves, and says so") {
  drain_time = 4s;
  must(grain("k").call<&payer::add>(5).get());
  SUBCASE("a chain") {
    grain("first").send<&payer::pass_on>(-1);
    seen->await("hold");
  }
  SUBCASE("hooks that call each other") {
    must(grain("one").call<&payer::bequeath>("other").get());
    must(grain("other").call<&payer::bequeath>("one").get());
  }
  check_error(stop(), errc::timed_out, "did not finish; the first is a call to payer/");
  CHECK(balance("k") == 5);
}

} // namespace
} // namespace gpubridge::test
