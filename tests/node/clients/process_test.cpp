#include <algorithm>
#include <array>
#include <csignal>
#include <thread>

#include <fcntl.h>
#include <sys/wait.h>

#include "cluster/transport/tls/authority.hpp"
#include "tests/node/clients/one_node.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/sanitizer.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

words script(const std::string& name, const std::string& address) {
  return {built_program("scripted_client"), name, address};
}

words node_command() {
  return words{built_program("test_node")} +
         split("--listen 127.0.0.1:0 --devices cpu --node-timeout 2m");
}

void check_succeeds(running_program& client) {
  const auto ended = client.finish();
  CHECK_MESSAGE(ended.status.success(), to_string(ended.status), ": ", ended.err);
}

void pause_for(running_program& client, std::chrono::milliseconds length) {
  REQUIRE(client.first_line() == "stopping");
  std::this_thread::sleep_for(length);
  client.signal(SIGCONT);
}

std::string read_all(const os::unique_fd& pipe) {
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t count = 0; (count = ::read(pipe.get(), block.data(), block.size())) > 0;) {
    text.append(block.data(), count);
  }
  return text;
}

TEST_CASE("a client that is paused keeps all, and its deadlines wait") {
  const scratch_dir tls;
  words more;
  bool offers_ucx = false;
  SUBCASE("plain") {}
  SUBCASE("TLS") {
    must(net::tls::issue_certificates(tls.path(), {}));
    more = {tls.path()};
  }
#ifdef WITH_UCX
  SUBCASE("UCX") {
    offers_ucx = true;
  }
#endif
  const auto node = start_node([&](node::server_options& wanted) {
    wanted.tls_dir = more.empty() ? "" : more.front();
    wanted.offers_ucx = offers_ucx;
  });
  running_program client(script("pause_in_transfers", node->address()) + more,
                         {-1, captured, captured}, {"GPUBRIDGE_LOG_LEVEL=info", "UCX_TLS=tcp"});
  pause_for(client, 4s);
  check_succeeds(client);
  CHECK(client.errors().find("stays on the socket") == std::string::npos);
  CHECK((client.errors().find("goes over UCX") != std::string::npos) == offers_ucx);
}

TEST_CASE("a client that is paused before it has greeted dials again") {
  const auto node = start_node();
  running_program client(script("pause_before_greeting", node->address()));
  pause_for(client, 1500ms);
  check_succeeds(client);
}

TEST_CASE("a drain does not wait for the kernel of a client that is paused") {
  const auto node = start_node([](node::server_options& wanted) { wanted.drain_time = patience; });
  running_program client(script("pause_in_kernel", node->address()));
  REQUIRE(client.first_line() == "stopping");
  const auto began = std::chrono::steady_clock::now();
  must(node->drain([] {}));
  CHECK(std::chrono::steady_clock::now() - began < patience / 2);
}

TEST_CASE("a frozen first node costs the client of another only its list of the members") {
  running_program first(node_command());
  const auto second = start_node([&](node::server_options& wanted) {
    wanted.node_timeout = patience;
    wanted.join = first.address();
  });
  const auto client = connect(second->address(), {.timeout = 2s, .node_timeout = patience});
  const auto commands = client.device({.node = second->address()}).queue();
  const auto kept = commands.upload<int>({7});
  must(commands.flush().within(patience).get());
  first.signal(SIGSTOP);
  siginfo_t stopped{};
  REQUIRE(::waitid(P_PID, first.id(), &stopped, WSTOPPED) == 0);
  const auto members = client.nodes().within(patience).get();
  const auto values = commands.download(kept).within(patience).get();
  first.signal(SIGCONT);
  CHECK(must(values).at(0) == 7);
  check_error(members, errc::timed_out, "2000 ms");
}

// ThreadSanitizer ends a forked child that starts a thread.
TEST_CASE("a forked child leaves its parent alone, fails on old handles, and can connect anew" *
          doctest::skip(is_thread_sanitized)) {
  const auto node = start_node([](node::server_options& wanted) { wanted.node_timeout = 30s; });
  auto address = node->address();
  SUBCASE("remote") {}
  SUBCASE("embedded") {
    address = "embedded";
  }
  running_program client(script("fork_children", address));
  check_succeeds(client);
}

TEST_CASE("a forked child does not keep the memory of a parent that has died") {
  const auto node = start_node([](node::server_options& wanted) { wanted.node_timeout = 30s; });
  const auto device = node->open_client().device();
  const auto free_bytes = [&] { return must(device.memory().get()).free_bytes; };
  const auto all = free_bytes();
  const auto input = must(os::make_pipe());
  running_program client(script("die_before_child", node->address()),
                         {input.read.get(), captured, captured});
  // Not by `finish`, which would end the child too.
  REQUIRE(eventually([&] { return !is_running(client.id()); }));
  CHECK(client.errors().empty());
  CHECK(eventually([&] { return free_bytes() == all; }));
}

TEST_CASE("a standard output that blocks holds up only the text") {
  const auto node = start_node();
  auto output = must(os::make_pipe());
  running_program client(script("print_from_kernel", node->address()),
                         {-1, output.write.get(), captured});
  output.write.reset();
  REQUIRE(eventually([&] { return !client.errors().empty(); }));
  CHECK(client.errors() == "done\n");
  std::string expected;
  for (int line = 0; line < 20'000; ++line) {
    expected += "line " + std::to_string(line) + " of the kernel\n";
  }
  CHECK((read_all(output.read) == expected + "the application's own\n"));
  check_succeeds(client);
}

TEST_CASE("a node whose standard error blocks goes on serving") {
  auto log = must(os::make_pipe());
  const std::string filling(static_cast<std::size_t>(::fcntl(log.write.get(), F_GETPIPE_SZ)), '.');
  REQUIRE(::write(log.write.get(), filling.data(), filling.size()) == std::ssize(filling));
  running_program node(node_command(), {-1, captured, log.write.get()},
                       {"GPUBRIDGE_LOG_LEVEL=debug"});
  log.write.reset();
  // The end of each connection is logged.
  for (int round = 0; round < 3; ++round) {
    const auto commands = connect(node.address(), {.timeout = patience}).device().queue();
    CHECK(must(commands.download(commands.upload<int>({round})).get()).at(0) == round);
  }
  node.signal(SIGTERM);
  check_holds(read_all(log.read).substr(filling.size()), " ended: ");
  check_succeeds(node);
}

TEST_CASE("a log that blocks drops and counts lines, and the exit waits for the rest") {
  auto log = must(os::make_pipe());
  running_program client(script("flood_log", ""), {-1, captured, log.write.get()},
                         {"GPUBRIDGE_LOG_LEVEL=warn"});
  log.write.reset();
  const auto dropped = std::stol(client.first_line());
  CHECK(dropped > 5000);
  const auto text = read_all(log.read);
  CHECK(std::ranges::count(text, 'x') == (10'000 - dropped) * 1000);
  CHECK(text.ends_with(" lines of the log were dropped, as stderr took none\n"));
  check_succeeds(client);
}

} // namespace
} // namespace gpubridge::test
