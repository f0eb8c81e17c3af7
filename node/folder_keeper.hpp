#pragma once

#include <mutex>

#include "node/admission.hpp"
#include "node/folders/save_recorder.hpp"

namespace gpubridge::node {

/// A running node's hold on the state folder. One with grain types has it from the start. Any other
/// takes it up only when a swarm needs it: doing that unasked would settle where the cluster keeps
/// its state, before a node with grains could say so. Safe to use from any thread.
class folder_keeper {
public:
  using handler = std::function<void(result<void>)>;

  folder_keeper(server_options options, node_info self, net::store& shared,
                net::remote_store::dialer dial, const admission& admitted);
  folder_keeper(const folder_keeper&) = delete;
  folder_keeper& operator=(const folder_keeper&) = delete;
  ~folder_keeper() { close(); }

  net::store& store_for_grains() { return recorder_; }
  const actors::state_folder& first_folder() const { return first_folder_; }

  /// `use` runs once, before the first success is told. After a failure it may be tried again.
  void take_up(handler done, std::function<void(actors::state_folder)> use);
  /// Waits for `take_up`, which fails from now on.
  void close();
  /// After `close` and the last save.
  void finish() { recorder_.finish(); }
  void remove_scratch() { admitted_.scratch.clear(); }

private:
  /// With the marks by which a stale copy of the store is told, where there could be one.
  actors::state_folder recorded_folder();

  const server_options options_;
  const node_info self_;
  net::store& shared_;
  const net::remote_store::dialer dial_;
  admission admitted_;
  save_recorder recorder_;
  actors::state_folder first_folder_;

  std::mutex mutex_;
  std::vector<handler> waiting_;
  os::thread thread_;
  bool has_folder_ = false;
  bool is_closed_ = false;
};

} // namespace gpubridge::node
