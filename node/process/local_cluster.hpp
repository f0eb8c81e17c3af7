#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <sys/types.h>

#include <gpubridge/node.hpp>

#include "node/process/node_process.hpp"

namespace gpubridge::node {

struct local_cluster_options {
  /// A program and the arguments that lead it to `node_main`, such as {"gpubridge", "node"}.
  std::vector<std::string> command;
  unsigned nodes = 1;
  /// For each node, except that the GPUs, named here or found, are dealt out between them.
  /// Without a `data_dir`, the cluster store is in memory. Grains and functions are those that the
  /// program gives `node_main`.
  embedded_options resources{};
  std::chrono::milliseconds node_timeout = client_options{}.node_timeout;
  bool offers_ucx = false;
  /// The address of a cluster that they join, in place of founding one.
  std::string join{};
};

/// Throwaway node processes on free loopback ports, joined into one cluster. They end with this
/// object, or with this process however it ends, and share its stdout and stderr. Their settings
/// come from the options alone, not from the environment.
class local_cluster {
public:
  static constexpr unsigned max_nodes = 64;

  /// Returns once every node serves, or with the reason why one did not.
  static result<local_cluster> start(const local_cluster_options& options);

  local_cluster(local_cluster&&) noexcept = default;
  local_cluster& operator=(local_cluster&&) noexcept;
  ~local_cluster();

  std::size_t size() const { return members_.size(); }

  /// HOST:PORT. Node 0 holds the cluster store.
  const std::string& address(std::size_t node = 0) const { return members_.at(node).address; }

  pid_t process_id(std::size_t node) const { return members_.at(node).process.id(); }

  /// Sends SIGKILL, as a crash would end it, and returns once the process is gone.
  void kill(std::size_t node) { members_.at(node).process.kill(); }

private:
  struct member {
    node_process process;
    std::string address{};
  };

  local_cluster() = default;
  result<void> grow_to(unsigned count, const local_cluster_options& options);

  std::vector<member> members_;
};

} // namespace gpubridge::node
