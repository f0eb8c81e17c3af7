#include "node/process/local_cluster.hpp"

#include <fmt/core.h>

namespace gpubridge::node {

namespace {

// A parent counts the GPUs, starts itself and then starts its children, each within a deadline
// whose message says more than this one's.
constexpr auto start_patience = 3 * gpu_start_patience;

} // namespace

result<local_cluster> local_cluster::start(const local_cluster_options& options) {
  if (options.nodes == 0 || options.nodes > max_nodes) {
    return fail(
        errc::invalid_argument,
        fmt::format("a local cluster has from 1 to {} nodes, not {}", max_nodes, options.nodes));
  }
  if (options.command.empty()) {
    return fail(errc::invalid_argument, "a local cluster needs a program to start");
  }
  // The first node must serve before the others can join it; they then start side by side.
  local_cluster cluster;
  return cluster.grow_to(1, options)
      .and_then([&] { return cluster.grow_to(options.nodes, options); })
      .map([&] { return std::move(cluster); });
}

result<void> local_cluster::grow_to(unsigned count, const local_cluster_options& options) {
  const auto blame = [&](std::size_t node, error cause) {
    cause.message = fmt::format("local node {} of {} did not start: {}", node + 1, options.nodes,
                                cause.message);
    return fail(std::move(cause));
  };
  auto resources = options.resources;
  resources.in_memory = resources.data_dir.empty();
  const auto serving = static_cast<unsigned>(size());
  for (auto node = serving; node < count; ++node) {
    const orders wanted{.settings = {.listen = "127.0.0.1:0",
                                     .join = node == 0 ? options.join : address(0),
                                     .offers_ucx = options.offers_ucx,
                                     .node_timeout = options.node_timeout,
                                     .resources = resources},
                        .share = {.index = node, .count = options.nodes}};
    auto process = node_process::start(options.command, wanted);
    if (!process) {
      return blame(node, process.error());
    }
    members_.push_back({std::move(*process)});
  }
  for (auto node = serving; node < count; ++node) {
    const auto heard = members_[node].process.next_report(start_patience);
    if (!heard) {
      return blame(node, heard.error());
    }
    members_[node].address = heard->address;
  }
  return {};
}

local_cluster& local_cluster::operator=(local_cluster&& other) noexcept {
  local_cluster taken(std::move(other));
  members_.swap(taken.members_);
  return *this;
}

local_cluster::~local_cluster() {
  // The first node goes last, so that the others find the cluster store when they leave.
  for (std::size_t node = 1; node < size(); ++node) {
    members_[node].process.ask_to_stop();
  }
  while (!members_.empty()) {
    members_.pop_back();
  }
}

} // namespace gpubridge::node
