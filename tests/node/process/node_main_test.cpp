#include <algorithm>
#include <csignal>
#include <set>
#include <thread>

#include "node/process/local_cluster.hpp"
#include "tests/node/process/running_node.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using node::local_cluster;

/// Runs a node that must not start, and returns what it said.
std::string refusal(const words& arguments, int status, const words& environment = {}) {
  auto node = start_node(arguments, environment);
  const auto ended = node.finish().status;
  INFO(node.errors());
  CHECK(ended.signal == 0);
  CHECK(ended.code == status);
  CHECK(node.output().empty());
  return node.errors();
}

std::set<std::string> addresses_seen_by(const std::string& address) {
  std::set<std::string> addresses;
  for (const auto& member : members_of(address)) {
    addresses.insert(member.address);
  }
  return addresses;
}

node::local_cluster_options cpu_nodes(unsigned count) {
  return {.command = {built_program("test_node")},
          .nodes = count,
          .resources = {.devices = {"cpu"}},
          .node_timeout = patience};
}

TEST_CASE("a node serves at the address that it prints, and a signal ends it cleanly") {
  for (const int signal : {SIGINT, SIGTERM}) {
    auto node = serving_node({"--devices", "cpu"});
    const auto members = members_of(node.address());
    REQUIRE(members.size() == 1);
    CHECK(members[0].address == node.address());
    CHECK(members[0].process_id == node.id());
    REQUIRE(members[0].devices.size() == 1);
    CHECK(members[0].devices[0].name == "cpu");

    node.signal(signal);
    CHECK(node.finish().status.success());
    CHECK(node.output() == "listening on " + node.address() + "\n");
    CHECK(node.errors() == "");
  }
}

TEST_CASE("nodes join through any member, and leave when stopped") {
  auto first = serving_node({"--devices=cpu"});
  auto second = serving_node({"node", "--devices=cpu", "--join", first.address()});
  auto third = serving_node({"--devices=cpu"}, {"GPUBRIDGE_JOIN=" + second.address()});
  CHECK(addresses_seen_by(first.address()) ==
        std::set{first.address(), second.address(), third.address()});

  second.signal(SIGTERM);
  CHECK(second.finish().status.success());
  CHECK(eventually([&] {
    return addresses_seen_by(third.address()) == std::set{first.address(), third.address()};
  }));
}

TEST_CASE("settings reach the node: its limits, cache folder and data folder") {
  const scratch_dir folder;
  const auto config = folder.write("node.json", R"({"source_bytes": "1KiB", "devices": ["cpu"]})");
  auto node = serving_node({"--config", config, "--cache-dir", folder.path() / "cache"},
                           {"GPUBRIDGE_DATA_DIR=" + (folder.path() / "data").string()});
  const auto cluster = connect(node.address(), {.node_timeout = patience});
  const std::string kernel = "__global__ void nothing() {}";
  check_error(cluster.compile(kernel + std::string(1024, ' ')).ready().get(), errc::limit_exceeded);
  must(cluster.compile(kernel).ready().get());
  CHECK(eventually([&] { return std::filesystem::exists(folder.path() / "cache"); }));
  CHECK_FALSE(std::filesystem::is_empty(folder.path() / "data"));

  const auto workers = descendants_of(node.id());
  CHECK_FALSE(workers.empty());
  node.signal(SIGKILL);
  CHECK(all_end(workers));
}

TEST_CASE("a stopped node's port can be used again at once") {
  auto first = serving_node({"--devices=cpu"});
  const auto client = connect(first.address(), {.node_timeout = patience});
  must(client.ready().get());
  first.signal(SIGTERM);
  first.finish();
  auto second = start_node({"--devices=cpu", "--json", "--listen", first.address()});
  CHECK(second.first_line() == R"({"address": ")" + first.address() + "\"}");
}

TEST_CASE("a taken port is named") {
  const held_port port;
  port.listen();
  const auto message = refusal({"--listen", port.address()}, 1);
  check_holds(message, std::to_string(port.number()));
  check_holds(message, "in use");
}

TEST_CASE("a node that cannot join says which address failed") {
  const held_port port;
  SUBCASE("refused") {}
  SUBCASE("silent") {
    port.listen();
  }
  const auto message =
      refusal({"--listen=127.0.0.1:0", "--node-timeout=300ms", "--join", port.address()}, 1);
  check_holds(message, port.address());
}

TEST_CASE("a signal ends a node that is still waiting to join") {
  const held_port port;
  port.listen();
  auto node = start_node({"--listen=127.0.0.1:0", "--node-timeout=1h", "--join", port.address()});
  REQUIRE(port.has_caller());
  node.signal(SIGINT);
  CHECK(node.finish().status.success());
  CHECK(node.output().empty());
}

TEST_CASE("a process that hangs while stopping exits all the same") {
  auto stuck = start_node({"hang"});
  CHECK(stuck.first_line() == "hanging");
  stuck.signal(SIGTERM);
  CHECK(stuck.finish().status.code == 1);
  check_holds(stuck.errors(), "did not stop within 50 ms");
}

TEST_CASE("a process that makes progress may take longer than its grace to stop") {
  const auto ended = start_node({"crawl"}).finish();
  CHECK_MESSAGE(ended.status.success(), ended.err);
}

TEST_CASE("listening beyond loopback needs --insecure") {
  const auto message = refusal({"--listen", "0.0.0.0:0"}, 2);
  check_holds(message, "--insecure");
}

TEST_CASE("misuse is status 2, and names its cause") {
  const auto check = [](words arguments, const char* cause, const words& environment = {}) {
    arguments.emplace_back("--listen=127.0.0.1:0");
    const auto message = refusal(arguments, 2, environment);
    check_holds(message, cause);
  };
  check({"--nope"}, "test_node: unknown option '--nope'");
  check({"node", "--nope"}, "test_node node: unknown option '--nope'");
  check({"--devices", "cpu,gpu0"}, "'cpu,gpu0' is not valid: expected cpu, cuda:0");
  check({"--child-ports", "9-8"}, "--child-ports: '9-8'");
  check({"--join", "127.0.0.1:70000"}, "127.0.0.1:70000");
  check({}, "GPUBRIDGE_NODE_TIMEOUT: '5'", {"GPUBRIDGE_NODE_TIMEOUT=5"});
}

TEST_CASE("with --json, a failure is JSON too") {
  const held_port port;
  port.listen();
  const auto failed = start_node({"--json", "--listen", port.address()}).finish();
  CHECK(failed.status.code == 1);
  check_holds(failed.out, R"("message": "cannot listen on )" + port.address());
  const auto misused = start_node({"--nope", "--json"}).finish();
  CHECK(misused.status.code == 2);
  check_holds(misused.out, R"("code": "invalid_argument")");
}

TEST_CASE("--help starts nothing") {
  auto node = start_node({"node", "--help"});
  CHECK(node.finish().status.success());
  check_holds(node.output(), "Usage: test_node node");
  check_holds(node.output(), "(default: 127.0.0.1:7400)");
}

TEST_CASE("a local cluster is joined, survives a killed node, and leaves nothing behind") {
  // Would fail the start, if the nodes read the environment.
  const scoped_variable ignored("GPUBRIDGE_COMPILERS", "many");
  {
    auto nodes = must(local_cluster::start(cpu_nodes(3)));
    REQUIRE(nodes.size() == 3);
    const auto members = members_of(nodes.address());
    CHECK(members.size() == 3);
    for (std::size_t node = 0; node < nodes.size(); ++node) {
      const auto member = std::ranges::find(members, nodes.address(node), &node_info::address);
      REQUIRE(member != members.end());
      CHECK(member->process_id == nodes.process_id(node));
    }

    nodes.kill(1);
    CHECK_FALSE(is_running(nodes.process_id(1)));
    CHECK(eventually([&] {
      return addresses_seen_by(nodes.address(2)) == std::set{nodes.address(0), nodes.address(2)};
    }));
    ::kill(nodes.process_id(2), SIGSTOP);
  }
  CHECK(descendants_of(::getpid()).empty());
}

TEST_CASE("a local cluster outlives the thread that started it") {
  result<local_cluster> nodes = fail(errc::internal, "not started");
  std::thread([&] { nodes = local_cluster::start(cpu_nodes(1)); }).join();
  CHECK(members_of(must(std::move(nodes)).address()).size() == 1);
}

TEST_CASE("a local cluster says why a node did not start") {
  auto options = cpu_nodes(2);
  SUBCASE("the node's own reason") {
    options.resources.devices = {"tpu"};
    check_error(local_cluster::start(options), errc::invalid_argument,
                "local node 1 of 2 did not start: 'tpu' is not a device");
  }
  SUBCASE("a GPU that is not there") {
    options.resources.devices = {"cuda:999"};
    check_error(local_cluster::start(options), errc::no_device, "cuda:999");
  }
  SUBCASE("no such program") {
    options.command = {built_program("test_node") + "-missing"};
    check_error(local_cluster::start(options), errc::io, "No such file");
  }
  SUBCASE("a program that is no node") {
    options.command = {"false"};
    check_error(local_cluster::start(options), errc::node_lost, "exited with status 1");
  }
  SUBCASE("no nodes") {
    options.nodes = 0;
    check_error(local_cluster::start(options), errc::invalid_argument, "not 0");
  }
  CHECK(descendants_of(::getpid()).empty());
}

TEST_CASE("a local cluster ends with its owner, however that ends") {
  for (const int signal : {SIGINT, SIGKILL}) {
    auto owner = start_node({"own"});
    owner.address();
    const auto nodes = descendants_of(owner.id());
    CHECK(nodes.size() >= 2);
    owner.signal(signal);
    CHECK(owner.finish().status.signal == signal);
    CHECK(all_end(nodes));
    CHECK(owner.output() == "listening on " + owner.address() + "\n");
  }
}

} // namespace
} // namespace gpubridge::test
