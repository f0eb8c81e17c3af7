#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include <gpubridge/node.hpp>
#include <gpubridge/trace.hpp>

#include "cli/output_files.hpp"
#include "cli/reports.hpp"
#include "node/process/command_line.hpp"
#include "node/process/local_cluster.hpp"
#include "os/log.hpp"

namespace gpubridge::cli {

/// What every command that does work shares: where the work runs, the files that it writes, and
/// how it reports.
class session {
public:
  /// Call these after the command has declared its own parameters; the second, and `settle`, only
  /// if it will `connect`.
  void declare_output(node::command_line& line);
  void declare_nodes(node::command_line& line);

  /// Picks between --cluster, --rendezvous and --nodes once `line` is parsed. A failure is misuse.
  result<void> settle(const node::command_line& line);

  /// After `settle`, for a command that would find nothing on nodes of its own.
  result<void> require_cluster() const;
  /// Has `connect` show the node's certificate of --tls-dir in place of the client's.
  void act_as_operator() { is_operator_ = true; }

  /// Has `connect` wait until so many nodes serve, even if there is none yet.
  void wait_for_nodes(std::size_t count, std::chrono::milliseconds timeout);
  /// After `settle`: how many nodes `connect` will start, unless it has a cluster to go to.
  unsigned own_nodes() const { return std::max(node_count_, 1U); }

  bool wants_json() const { return json_; }
  output_files& outputs() { return outputs_; }

  /// Reaches or starts the nodes, and warns of their problems. Commands check their own input
  /// first, so that a mistake starts nothing. The cluster must not outlive the session.
  result<cluster> connect();

  /// Where the work runs inside this process and --devices is silent, opens these devices alone.
  /// A GPU takes time to open, and may be broken or taken.
  void use_only(std::vector<std::string> devices) { needed_devices_ = std::move(devices); }
  void use_no_gpu();

  /// Unless --devices or --cluster says otherwise, serves this device alone, from a local node. An
  /// OpenCL kernel that faults may take its process with it.
  void use_apart(std::string device);

  /// The members, as `connect` found them.
  const std::vector<node_info>& nodes() const { return nodes_; }

  /// Records the time since the stage before.
  void end_stage(std::string name);
  const std::vector<stage_time>& stages() const { return stages_; }

  /// Writes the file of --trace, if work was begun, and however that ended.
  result<void> finish_trace();

  result<void> print(const report& found) const;

private:
  result<cluster> reach();

  bool json_ = false;
  bool verbose_ = false;
  bool is_operator_ = false;
  std::string address_;
  std::filesystem::path rendezvous_;
  std::size_t awaited_nodes_ = 0;
  std::chrono::milliseconds wait_time_{};
  std::optional<std::filesystem::path> trace_path_;
  os::log_settings log_ = os::current_log_settings();
  unsigned node_count_ = 0;
  client_options client_;
  embedded_options resources_;
  std::vector<std::string> needed_devices_;
  std::size_t first_resource_setting_ = 0;

  output_files outputs_;
  std::optional<node::local_cluster> local_nodes_;
  std::optional<trace> trace_;
  std::size_t trace_file_ = 0;
  std::vector<node_info> nodes_;
  std::vector<stage_time> stages_;
  std::chrono::steady_clock::time_point stage_start_ = std::chrono::steady_clock::now();
};

} // namespace gpubridge::cli
