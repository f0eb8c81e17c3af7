#include <csignal>
#include <thread>

#include "cluster/transport/channel.hpp"
#include "tests/node/clients/one_node.hpp"
#include "tests/node/endurance/network.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE("of two paused clients with full sockets, the one whose host has gone is freed") {
  move_into_namespaces();
  const network hosts(2);
  // The node's kernel probes a full socket as rarely as it would late in a long pause.
  for (const auto& setup :
       {split("ip route replace 10.77.0.0/24 dev switch rto_min 15s"),
        network::enter(0) +
            words{"sh", "-c", "echo 4096 131072 1048576 > /proc/sys/net/ipv4/tcp_rmem"}}) {
    REQUIRE(running_program(setup).finish().status.success());
  }
  const auto node = start_node([](node::server_options& wanted) {
    wanted.listen = std::string(network::client_host) + ":0";
    wanted.insecure = true;
  });
  const auto statistics = [&] {
    return must(net::reply_as<messages::node_statistics>(
        net::ask_once(node->connect_locally(), messages::query_statistics{})));
  };
  const words command{built_program("scripted_client"), "pause_in_transfers", node->address()};
  running_program staying(network::enter(0) + command);
  REQUIRE(staying.first_line() == "stopping");
  const auto long_enough = std::chrono::steady_clock::now() + 16s;
  running_program leaving(network::enter(1) + command);
  REQUIRE(leaving.first_line() == "stopping");

  network::unplug(1);
  std::this_thread::sleep_for(4s);
  const auto before = statistics();
  CHECK(before.connections == 2);
  CHECK(eventually([&] {
    const auto now = statistics();
    return now.connections == 1 && now.devices[0].free_bytes > before.devices[0].free_bytes;
  }));

  std::this_thread::sleep_until(long_enough);
  staying.signal(SIGCONT);
  const auto ended = staying.finish();
  CHECK_MESSAGE(ended.status.success(), ended.err);
}

} // namespace
} // namespace gpubridge::test
