#include <cstdlib>
#include <map>
#include <mutex>

#include <unistd.h>

#include <gpubridge/node.hpp>

#include "client/session/open_cluster.hpp"
#include "node/devices.hpp"
#include "node/server.hpp"
#include "os/simulated_process.hpp"

namespace gpubridge {

namespace {

/// The embedded nodes with grains, which save when the process exits. A handle on a stack is never
/// destroyed then, and one in static storage may be destroyed after what a save needs.
class exit_saver {
public:
  /// Returns the same node, which is watched for as long as it lives.
  static std::shared_ptr<node::server> watch(std::unique_ptr<node::server> started) {
    auto& self = instance();
    const std::scoped_lock lock(self.mutex_);
    self.owners_[started.get()] = ::getpid();
    // For each node, so that it runs before the handler of a driver that this node has loaded.
    std::atexit([] { instance().save_all(); });
    return {started.release(), [](node::server* ending) {
              ending->stop_grains();
              instance().forget(ending);
              delete ending;
            }};
  }

private:
  static exit_saver& instance() {
    static auto* const only = new exit_saver; // Never destroyed: static handles use it at exit.
    return *only;
  }

  void forget(node::server* ending) {
    const std::scoped_lock lock(mutex_);
    owners_.erase(ending);
  }

  void save_all() {
    const std::scoped_lock lock(mutex_);
    for (const auto& [node, owner] : owners_) {
      if (owner == ::getpid()) { // A forked child has none of the node's threads.
        node->stop_grains();
      }
    }
  }

  std::mutex mutex_;
  std::map<node::server*, pid_t> owners_;
};

} // namespace

cluster embedded(const embedded_options& node, const client_options& options) {
  if (os::simulated != nullptr) {
    return client::failed_cluster(
        {errc::unsupported, "this thread runs a simulated cluster, and so no real node"});
  }
  auto names = node.devices.empty() ? node::all_device_names() : node.devices;
  auto started = names.and_then([&](std::vector<std::string>& devices) {
    node::server_options wanted;
    wanted.resources = node;
    wanted.resources.devices = std::move(devices);
    return node::server::start(wanted);
  });
  if (!started) {
    return client::failed_cluster(std::move(started.error()));
  }
  // The client dials only until it is closed, and the server is destroyed after that.
  auto dial = [server = started->get()](const std::string&) { return server->connect_locally(); };
  auto owner = node.grains.empty() ? std::move(*started) : exit_saver::watch(std::move(*started));
  return client::open_cluster(dial, node::embedded_address, options, std::move(owner));
}

} // namespace gpubridge
