#include "cli/session.hpp"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include <gpubridge/grain_admin.hpp>

#include "cli/console.hpp"
#include "cli/json_report.hpp"
#include "cli/text_report.hpp"
#include "cluster/store/rendezvous_file.hpp"
#include "node/process/device_plan.hpp"
#include "node/process/resource_settings.hpp"
#include "os/child_process.hpp"

namespace gpubridge::cli {

namespace {

using origin = node::command_line::origin;
using parameter = node::command_line::parameter;

} // namespace

void session::declare_output(node::command_line& line) {
  line.heading("Output");
  line.option("--json", json_, "Print the result, or the failure, as one JSON object");
  line.option("-v,--verbose", verbose_, "Show the devices and each stage's time on stderr");
}

void session::declare_nodes(node::command_line& line) {
  line.option("--trace FILE", trace_path_, "Write what all nodes did as a timeline for Perfetto");
  node::add_log_settings(line, log_);
  line.heading("Where the work runs (by default, on a node inside this process)");
  line.setting("--cluster HOST:PORT", node::address(address_),
               "On the cluster that this node belongs to");
  line.setting("--rendezvous FILE", node::rendezvous_file(rendezvous_),
               "On the cluster whose nodes were given this file");
  line.setting("--tls-dir DIR", client_.tls_dir, "The certificates for that cluster");
  line.setting("--nodes N", node::binding(node_count_, 1, node::local_cluster::max_nodes),
               "On N throwaway local nodes, which divide the GPUs");
  line.setting("--node-timeout DURATION", client_.node_timeout,
               "The silence after which a node counts as lost");
  first_resource_setting_ = line.parameters().size();
  node::add_resource_settings(line, resources_);
}

result<void> session::settle(const node::command_line& line) {
  const auto& declared = line.parameters();
  const auto& by_address = *std::ranges::find(declared, "--cluster", &parameter::names);
  const auto& by_file = *std::ranges::find(declared, "--rendezvous", &parameter::names);
  const auto& remote = by_file.given_by > by_address.given_by ? by_file : by_address;
  const auto& local = *std::ranges::find(declared, "--nodes", &parameter::names);
  if (remote.given_by == origin::preset || local.given_by > remote.given_by) {
    address_.clear();
    client_.tls_dir.clear();
    return {};
  }
  for (const auto* const rival : {&local, &by_file}) {
    if (rival != &remote && rival->given_by == remote.given_by) {
      return fail(errc::invalid_argument,
                  fmt::format("{} and {} exclude each other", remote.source, rival->source));
    }
  }
  if (&remote == &by_file) {
    address_ = std::string(net::rendezvous_scheme) + rendezvous_.string();
  }
  for (const auto& other : declared | std::views::drop(first_resource_setting_)) {
    if (other.given_by == origin::flag) {
      return fail(errc::invalid_argument,
                  fmt::format("{} has no effect with {}: give it to `gpubridge node` instead",
                              other.source, remote.source));
    }
  }
  return {};
}

result<void> session::require_cluster() const {
  return address_.empty() ? fail(errc::invalid_argument, "name a running cluster with --cluster")
                          : result<void>();
}

void session::wait_for_nodes(std::size_t count, std::chrono::milliseconds timeout) {
  awaited_nodes_ = count;
  wait_time_ = timeout;
}

result<cluster> session::connect() {
  end_stage("open");
  if (json_) {
    reserve_stdout_for_results();
  }
  os::configure_log(log_);
  if (trace_path_) {
    const auto file = outputs_.create_apart(*trace_path_);
    if (!file) {
      return fail(file.error());
    }
    trace_file_ = *file;
  }
  auto reached = reach();
  if (!reached) {
    return reached;
  }
  // Asked for its members, a cluster that was not reached would be waited for a second time.
  auto ready =
      awaited_nodes_ == 0 ? reached->ready() : reached->wait_for_nodes(awaited_nodes_, wait_time_);
  auto members = ready.get().and_then([&] { return reached->nodes().get(); });
  if (!members) {
    return fail(members.error());
  }
  nodes_ = std::move(*members);
  for (const auto& member : nodes_) {
    for (const auto& problem : member.problems) {
      print_warning(
          fmt::format("node {} has a device that it cannot use: {}", member.address, problem));
    }
  }
  if (trace_path_) {
    auto started = start_trace(*reached).get();
    if (!started) {
      return fail(started.error());
    }
    trace_ = std::move(*started);
  }
  end_stage("connect");
  return reached;
}

result<void> session::finish_trace() {
  if (!trace_) {
    return {};
  }
  return std::exchange(trace_, std::nullopt)->finish().get().and_then([&](const timeline& whole) {
    for (const auto& gap : whole.gaps) {
      print_warning("the trace lacks " + gap);
    }
    return outputs_.append(trace_file_, whole.json).and_then([&] {
      return outputs_.commit_apart(trace_file_);
    });
  });
}

void session::use_no_gpu() {
  use_only(node::plan_all_devices(0, {}).own);
}

void session::use_apart(std::string device) {
  if (resources_.devices.empty()) {
    resources_.devices = {std::move(device)};
  }
  node_count_ = std::max(node_count_, 1U);
}

result<cluster> session::reach() {
  if (is_operator_) {
    const auto key = client_.tls_dir / "node.key";
    if (std::error_code failure;
        !client_.tls_dir.empty() && !std::filesystem::exists(key, failure) && !failure) {
      return fail(errc::not_trusted, "reading or changing the grains' saved state needs a node's "
                                     "certificate, and there is no " +
                                         key.string());
    }
    return connect_as_operator(address_, client_);
  }
  if (!address_.empty()) {
    return gpubridge::connect(address_, client_);
  }
  if (node_count_ == 0) {
    if (resources_.devices.empty()) {
      resources_.devices = needed_devices_;
    }
    return embedded(resources_, client_);
  }
  return node::local_cluster::start({.command = {os::own_executable(), "node"},
                                     .nodes = node_count_,
                                     .resources = resources_,
                                     .node_timeout = client_.node_timeout})
      .map([&](node::local_cluster started) {
        return gpubridge::connect(local_nodes_.emplace(std::move(started)).address(), client_);
      });
}

void session::end_stage(std::string name) {
  const auto now = std::chrono::steady_clock::now();
  stages_.push_back({std::move(name), now - std::exchange(stage_start_, now)});
}

result<void> session::print(const report& found) const {
  if (verbose_) {
    print_aside(to_verbose_text(found, stages_));
  }
  return print_result(json_ ? to_json(found, stages_) : to_text(found));
}

} // namespace gpubridge::cli
