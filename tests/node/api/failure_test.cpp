#include <csignal>
#include <numeric>

#include "node/process/local_cluster.hpp"
#include "os/child_process.hpp"
#include "tests/node/api/nodes.hpp"

using namespace gpubridge;
using namespace gpubridge::test;
using namespace std::chrono_literals;

namespace {

struct three_processes {
  /// A queue on that node which is busy until the node ends.
  queue stuck_on(std::size_t index) const {
    const auto spin = client.compile(spin_source).kernel<int*>("spin");
    auto queue = client.device({.node = nodes.address(index)}).queue();
    must(spin.warm(queue.device()).get());
    queue.launch(spin, {}, queue.allocate<int>(1));
    return queue;
  }

  void await_members(std::size_t count) const {
    eventually([&] { return client.devices().size() == count; });
  }

  scratch_dir cache;
  node::local_cluster nodes = must(node::local_cluster::start(
      {.command = {os::own_executable().replace_filename("gpubridge"), "node"},
       .nodes = 3,
       .resources = {.devices = {"cpu"}, .cache_dir = cache.path()},
       .node_timeout = 3s}));
  cluster client = connect(nodes.address(), {.timeout = 2min, .node_timeout = 3s});
};

} // namespace

TEST_CASE_FIXTURE(three_processes, "a killed node fails its own work by name, and the rest go on") {
  std::size_t victim = 2;
  SUBCASE("a member") {}
  SUBCASE("the first node, which the client connected to") {
    victim = 0;
  }
  const auto address = nodes.address(victim);
  const auto queue = stuck_on(victim);
  auto pending = queue.flush();
  nodes.kill(victim);
  const auto outcome = pending.get();
  check_error(outcome, errc::node_lost, address);
  CHECK(outcome.error().work == outcome::unknown);
  check_error(queue.device().queue().allocate<int>(1).ready().get(), errc::node_lost, address);

  await_members(2);
  const auto array = client.scatter(std::vector<int>(1'000'000, 2));
  CHECK(array.shards().size() == 2);
  CHECK(must(array.reduce(sum).get()) == 2'000'000);
}

TEST_CASE_FIXTURE(three_processes, "a frozen node is given up, and joins again when it thaws") {
  auto pending = stuck_on(1).flush();
  REQUIRE(::kill(nodes.process_id(1), SIGSTOP) == 0);
  check_error(pending.get(), errc::node_lost, "no answer");
  await_members(2);
  REQUIRE(::kill(nodes.process_id(1), SIGCONT) == 0);
  await_members(3);
  must(client.device({.node = nodes.address(1)}).ready().get());
}

TEST_CASE_FIXTURE(three_processes,
                  "a client that is killed leaves no memory and no kernel behind") {
  const auto device = client.device();
  const auto free_bytes = [&] { return must(device.memory().get()).free_bytes; };
  const auto all = free_bytes();
  const auto doomed = must(os::child_process::start(
      {.command = {os::own_executable().replace_filename("gpubridge"), "run",
                   cache.write("spin.cu", spin_source), "--entry", "spin", "--grid", "1", "--block",
                   "1", "--cluster", nodes.address(),
                   "out:" + (cache.path() / "flag.npy").string() + ":i32:1000000"}}));
  eventually([&] { return free_bytes() < all; });
  doomed.signal(SIGKILL);
  eventually([&] { return free_bytes() == all; }); // A running kernel would hold its buffer.
}

TEST_CASE("a handle from a node's earlier run reaches nothing of the later one") {
  test_nodes nodes(2);
  const auto client = nodes.connect();
  const auto old_queue = client.device({.node = nodes.address(1)}).queue();
  const auto old_buffer = old_queue.upload<int>({1});
  must(old_queue.flush().get());
  const auto old_run = must(client.nodes().get()).at(1).incarnation;
  nodes.restart(1);
  CHECK(must(client.nodes().get()).at(1).incarnation != old_run);

  const auto new_queue = client.device({.node = nodes.address(1)}).queue();
  must(new_queue.upload<int>({2}).ready().get());
  check_error(old_queue.download(old_buffer).get(), errc::node_lost);
  check_error(new_queue.download(old_buffer).get(), errc::stale_handle);
}

TEST_CASE("members find a first node that has restarted") {
  test_nodes nodes(3);
  const auto client = nodes.connect(2);
  nodes.restart(0);
  eventually([&] { return must(nodes.connect(0).nodes().get()).size() == 3; });
  eventually([&] { return client.devices().size() == 3; });
}

TEST_CASE("a node that cannot join says why") {
  test_nodes nodes(1);
  nodes.stop(0);
  node::server_options options;
  options.listen = "127.0.0.1:0";
  options.join = nodes.address(0);
  check_error(node::server::start(options), errc::unreachable,
              "cannot join the cluster: cannot reach " + nodes.address(0));
}
