#include <array>

#include <sys/socket.h>
#include <sys/un.h>

#include "tests/node/process/saving_nodes.hpp"

namespace gpubridge::test {
namespace {

/// Listens as systemd does.
class notify_socket {
public:
  explicit notify_socket(const std::string& path) {
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    REQUIRE(::bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0);
  }

  /// Empty if none is waiting.
  std::string next() const {
    std::array<char, 256> text{};
    ::recv(socket_.get(), text.data(), text.size() - 1, MSG_DONTWAIT);
    return text.data();
  }

private:
  os::unique_fd socket_{::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
};

TEST_CASE_FIXTURE(saving_nodes, "SIGHUP drains a node, unless it is under nohup") {
  auto node = start();
  must(call(node, "k", "add", 5));
  node.signal(SIGHUP);
  CHECK(node.finish().status.success());
  check_holds(node.errors(), "SIGHUP");

  node = running_program(words{"nohup", built_program("saving_node")} +
                         split("--devices cpu --listen 127.0.0.1:0"));
  node.address();
  node.signal(SIGHUP);
  check_sum(node, 5);
  CHECK_FALSE(must(connect(node.address()).nodes().get()).front().is_draining);
}

TEST_CASE_FIXTURE(saving_nodes,
                  "systemd hears when a node serves, and how long its stop may take") {
  const notify_socket manager(at("notify"));
  auto node = start({"--drain-time", "1m"}, {"NOTIFY_SOCKET=" + at("notify").string()});
  CHECK(manager.next() == "READY=1");
  CHECK(manager.next() == "");
  must(call(node, "k", "delay_stopping", 1000));
  stop(node);
  CHECK(manager.next() == "STOPPING=1\nEXTEND_TIMEOUT_USEC=75000000");
}

TEST_CASE_FIXTURE(saving_nodes, "the first node stays for a member that takes longer to save") {
  const notify_socket manager(at("notify"));
  auto first = start({"--drain-time", "1ms"},
                     without_grains + words{"NOTIFY_SOCKET=" + at("notify").string()});
  auto member = join({"--drain-time", "2m"});
  must(call(member, "k", "add", 5));
  must(call(member, "k", "delay_stopping", 2000));
  const auto client = connect(first.address());
  member.signal(SIGTERM);
  REQUIRE(eventually([&] { return must(client.nodes().get()).back().is_draining; }));
  stop(first);
  CHECK(member.finish().status.success());
  CHECK(manager.next() == "READY=1");
  for (int extension = 0; extension < 2; ++extension) {
    check_holds(manager.next(), "EXTEND_TIMEOUT_USEC");
  }
  first = start();
  check_sum(first, 5);
}

#ifdef STAND_IN_DIR
const words with_gpu{"LD_LIBRARY_PATH=" STAND_IN_DIR};

TEST_CASE_FIXTURE(saving_nodes, "a node waits for a GPU's process for as long as that saves") {
  constexpr int grains = 32;
  const auto flags = split("--devices cuda:0 --drain-time 2s");
  auto node = start(flags, with_gpu);
  // The last is saved after 8 s, which is beyond the grace of that process.
  for (int key = 1; key <= grains; ++key) {
    must(call(node, std::to_string(key), "add_to_field", key));
    must(call(node, std::to_string(key), "delay_stopping", key * 250));
  }
  stop(node);
  node = start();
  for (int key = 1; key <= grains; ++key) {
    CHECK(must(call(node, std::to_string(key), "add_to_field", 0).and_then(from_cbor<int>)) == key);
  }
}

TEST_CASE_FIXTURE(saving_nodes, "a GPU's process that cannot save makes the exit status 1") {
  bool is_killed = false;
  SUBCASE("a method outlasts the drain") {}
  SUBCASE("it dies while it drains") {
    is_killed = true;
  }
  auto node = start({"--devices", "cuda:0", "--drain-time", is_killed ? "2m" : "200ms"}, with_gpu);
  const auto client = connect(node.address());
  client.grain("subject", "k").send_by_name("stall", *cbor_arguments());
  REQUIRE(eventually([&] { return node.output().ends_with("stalled\n"); }));
  node.signal(SIGTERM);
  if (is_killed) {
    REQUIRE(eventually([&] { return must(client.nodes().get()).back().is_draining; }));
    ::kill(static_cast<pid_t>(must(client.nodes().get()).back().process_id), SIGKILL);
  }
  const auto ended = node.finish();
  CHECK(ended.status.code == 1);
  check_holds(ended.err, "cuda:0: ");
  check_holds(ended.err, is_killed ? "killed by signal 9" : "1 of the node's grains");
}
#endif

} // namespace
} // namespace gpubridge::test
