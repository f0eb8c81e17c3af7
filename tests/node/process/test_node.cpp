// The program that the tests start.
//
//   test_node FLAGS...         an application whose main is node_main
//   test_node node FLAGS...    one that reaches it through a subcommand
//   test_node own              starts a local cluster, prints its address and waits
//   test_node hang             never finishes stopping
//   test_node crawl            takes three times its grace to stop, with progress

#include <iostream>
#include <string_view>

#include <gpubridge/node.hpp>

#include "node/process/local_cluster.hpp"
#include "node/process/shutdown_watch.hpp"
#include "os/child_process.hpp"

namespace gb = gpubridge;

namespace {

int announce_and_wait(const std::string& line) {
  std::cout << line << '\n' << std::flush;
  std::this_thread::sleep_for(std::chrono::minutes(10));
  return 0;
}

} // namespace

int main(int argc, char** argv) {
  const std::string_view mode = argc > 1 ? argv[1] : "";
  if (mode == "own") {
    const auto nodes =
        gb::node::local_cluster::start({.command = {gb::os::own_executable(), "node"}, .nodes = 2});
    return announce_and_wait(nodes ? "listening on " + nodes->address() : nodes.error().message);
  }
  if (mode == "hang") {
    const auto shutdown = gb::node::shutdown_watch::start(-1, [](auto) {}).value();
    shutdown->set_grace(std::chrono::milliseconds(50));
    return announce_and_wait("hanging");
  }
  if (mode == "crawl") {
    const auto shutdown = gb::node::shutdown_watch::start(-1, [](auto) {}).value();
    shutdown->set_grace(std::chrono::seconds(1));
    shutdown->requested().set();
    for (int step = 0; step < 60; ++step) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      shutdown->note_progress();
    }
    return 0;
  }
  return mode == "node" ? gb::node_main(argc - 1, argv + 1) : gb::node_main(argc, argv);
}
