#pragma once

// Which lists have graphs.
//
// An instance runs one launch at a time, so each queue has its own for a list. They are built when
// the queue runs the list for the second time, on a thread of their own, since that is slow. Until
// they are there the list runs step by step. They go with the list, or when room is needed.

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gpu/cuda/graph.hpp"
#include "gpu/scheduling/batch_queue.hpp"
#include "gpu/scheduling/job_thread.hpp"

namespace gpubridge::gpu::cuda {

/// A graph of the steps from `first` on.
struct graph_part {
  std::size_t first = 0;
  std::size_t count = 0;
  std::unique_ptr<graph> built{};
};

/// One queue's graphs of one list.
struct list_graphs {
  /// In order. The steps between them cannot be nodes.
  std::vector<graph_part> parts;
  /// Why those, or all steps, are in no graph.
  std::string reason = "it had not run on this queue before";
  /// That reason is not one that passes by itself.
  bool is_fallback = false;
  /// It will get no graphs.
  bool is_refused = false;
  std::optional<std::chrono::steady_clock::time_point> last_run;
  std::future<result<std::vector<graph_part>>> building;

  void refuse(std::string why);
};

/// Used on the engine's thread alone.
class graph_cache : public resource {
public:
  graph_cache(context& gpu, module_loader& loader) : gpu_(gpu), loader_(loader) {}

  /// Call it once for each run of a list.
  std::shared_ptr<list_graphs> find(const list_operation& list,
                                    const std::shared_ptr<batch_queue>& queue);

  /// Ends the thread, before the loader's.
  void stop() { builder_.reset(); }

private:
  using clock = std::chrono::steady_clock;

  /// Starts the trial if need be, and tells `entry` why it must wait.
  bool are_graphs_proven(list_graphs& entry);
  void start_building(const list_operation& list, const std::shared_ptr<list_graphs>& entry);
  void drop_unused();

  template <class T, class Work>
  std::future<result<T>> in_background(Work work);

  context& gpu_;
  module_loader& loader_;
  std::future<result<void>> trial_;
  std::optional<result<void>> verdict_;
  clock::time_point next_trial_;
  /// Of all graphs, with those whose destruction has been put off.
  std::shared_ptr<std::atomic<std::size_t>> nodes_ = std::make_shared<std::atomic<std::size_t>>(0);
  /// Those that have or are getting graphs.
  std::vector<std::weak_ptr<list_graphs>> holders_;
  clock::time_point next_sweep_;
  /// It starts when it is first needed.
  std::unique_ptr<job_thread> builder_;
};

} // namespace gpubridge::gpu::cuda
