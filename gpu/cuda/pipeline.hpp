#pragma once

// A pipeline feeds one queue's batches to a driver stream without ever waiting for the device.
//
// It issues work in segments, each followed by one event. A segment is a whole batch, unless the
// batch is long or moves more than a staging slot holds. A transfer's next slot is filled or
// emptied while the device works on the last. What is in flight is bounded, because a launch
// blocks once the driver's own queue is full, and because nothing there can be cancelled.
// `lookahead.hpp` bounds it in time too.
//
// Large copies to and from a slot are left to the `host_copier`. A segment's uploads are issued
// once its slot is filled, and a segment retires once its slot is emptied.
//
// A signal ends its segment, whose event other streams then wait for on the device.

#include <deque>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "gpu/cuda/context.hpp"
#include "gpu/cuda/device_clock.hpp"
#include "gpu/cuda/graph_cache.hpp"
#include "gpu/cuda/host_copier.hpp"
#include "gpu/cuda/kernel_launcher.hpp"
#include "gpu/cuda/load_gate.hpp"
#include "gpu/cuda/staging.hpp"
#include "gpu/scheduling/batch_queue.hpp"
#include "gpu/scheduling/cancel_watch.hpp"
#include "gpu/scheduling/job_thread.hpp"
#include "gpu/scheduling/lookahead.hpp"

namespace gpubridge::gpu::cuda {

/// Used on the engine's thread alone.
class pipeline : public resource {
public:
  pipeline(context& gpu, staging_area& staging, host_copier& copier, device_clock& clock,
           cancel_watch& cancels, graph_cache& graphs)
      : gpu_(gpu), staging_(staging), copier_(copier), clock_(clock), cancels_(cancels),
        graphs_(graphs), launcher_(gpu) {}
  ~pipeline() override;

  result<void> open();

  /// The pipeline must be idle.
  void serve(std::shared_ptr<batch_queue> queue);
  const std::shared_ptr<batch_queue>& queue() const { return queue_; }

  /// Takes in segments that have ended, up to the first that read data. True if any had.
  bool retire();

  /// Issues at most one segment, so that streams take turns. True if anything changed.
  bool issue(admitted_launches admitted);

  bool idle() const { return !batch_ && in_flight_.empty(); }

  /// When its oldest segment began; the end of time if no launch or native work is in flight.
  std::chrono::steady_clock::time_point launching_since() const;

private:
  static constexpr std::size_t max_calls_per_segment = 32;
  /// Several segments fit the lookahead, so that the device has work when one ends.
  static constexpr auto max_segment_time = lookahead_time / 4;

  /// Bytes that the copier puts in a slot, for the device to fetch.
  struct upload {
    host_copy staging;
    CUdeviceptr destination = 0;
  };

  struct reading {
    CUevent mark = nullptr;
    std::byte* destination = nullptr;
  };

  /// The guards of a buffer, as the device puts them in a slot.
  struct guard_check {
    const std::byte* before = nullptr;
    const std::byte* after = nullptr;
    std::uint64_t size_bytes = 0;
  };

  struct segment {
    /// Null where nothing was issued.
    CUevent event = nullptr;
    std::size_t calls = 0;
    std::size_t launches = 0;
    timed_launches timed;
    std::chrono::nanoseconds expected{};
    std::byte* slot = nullptr;
    std::size_t slot_used_bytes = 0;
    /// Nothing else follows these in a segment.
    std::vector<upload> uploads;
    /// Bytes that the device puts in the slot, for the host to pass on.
    std::vector<host_copy> deliveries;
    /// Valid once the copier has been given either.
    std::future<void> copied;
    std::vector<reading> readings;
    std::vector<guard_check> checks;
    /// New blocks that any stream may use once it has ended, unless it is cut short.
    std::vector<device_memory*> cleared;
    bool is_cut_short = false;
    bool has_wait = false;
    std::shared_ptr<gpu::event> signalled;
    /// Set on a batch's last segment.
    shared_batch completes;
  };

  /// How far the list at hand has come.
  struct list_progress {
    /// Null until it has begun.
    std::shared_ptr<list_graphs> graphs;
    std::size_t next_step = 0;
    /// The steps before this have been issued in a graph, but for the checks of their guards.
    std::size_t graph_end = 0;
    std::size_t steps_in_graphs = 0;
    /// Why one of its graphs was passed over this time.
    std::string_view obstacle;
  };

  enum class step : std::uint8_t { done, needs_new_segment };

  result<void> fill(segment& next);
  static bool has_room(const segment& next);
  /// Adds as much of `due`, which is no list, as can go now.
  result<step> take(segment& next, const operation& due);
  bool must_wait(const operation& due);
  result<step> add(segment& next, const write_operation& write);
  result<step> add(segment& next, const read_operation& read);
  result<step> add(segment& next, const copy_operation& copy);
  result<step> add(segment& next, const launch_operation& launch);
  result<step> add(segment& next, const fill_operation& fill);
  result<step> add(segment& next, const clock_operation& clock);
  result<step> add(segment& next, const native_operation& native);
  result<step> add(segment& next, const signal_operation& signal);
  result<step> add(segment& next, const wait_operation& wait);
  result<step> spread(segment& next, const fill_operation& fill);
  result<step> read_with_guards(segment& next, const read_operation& read);
  result<step> add_owed_check(segment& next);
  result<void> send(CUdeviceptr to, std::span<const std::byte> staged);
  result<void> fetch(segment& next, std::span<std::byte> room, CUdeviceptr from);
  void count_launch(segment& next, std::chrono::nanoseconds expected);
  void lend_stream(const native_operation& native);
  /// Passes on what the oldest segment has read. False until it has ended and that is done.
  bool deliver(segment& oldest);
  void start_uploads(segment next);
  bool issue_uploads();
  /// Room in the segment's slot for up to `wanted_bytes`; empty where there is none.
  std::span<std::byte> stage(segment& next, std::size_t wanted_bytes);
  step advance_transfer(std::size_t piece_bytes, std::size_t total_bytes);
  void seal(segment next);
  bool has_ended(const segment& oldest);
  bool drop_unfinished_batch();

  // These are in pipeline_lists.cpp.
  result<step> add(segment& next, const list_operation& list);
  /// Issues the graph that starts at the next step, if there is one and it may be used.
  step try_graph(segment& next, list_steps steps);
  /// Nothing if they have to run one by one.
  std::optional<std::chrono::nanoseconds> time_as_graph(list_steps steps);
  void end_list(const list_operation& list);

  // These are in pipeline_clearing.cpp.
  static bool uses_uncleared(const operation& work);
  /// Done once `due` may use all its buffers.
  result<step> clear_for(segment& next, const operation& due);
  result<step> clear(segment& next, device_memory& fresh, bool is_overwritten);
  static void publish_cleared(const segment& ended);

  context& gpu_;
  staging_area& staging_;
  host_copier& copier_;
  device_clock& clock_;
  cancel_watch& cancels_;
  graph_cache& graphs_;
  kernel_launcher launcher_;
  CUstream stream_ = nullptr;
  std::vector<CUevent> spare_events_;
  admitted_launches admitted_ = admitted_launches::all;

  std::shared_ptr<batch_queue> queue_;
  /// The batch that is partly issued, and how far.
  shared_batch batch_;
  std::size_t next_operation_ = 0;
  std::size_t transferred_bytes_ = 0;
  /// The source of the operation at hand, if that is issued but for the check of its guards.
  const memory* owed_check_ = nullptr;
  list_progress list_;
  /// How many buffers of the operation at hand are known to be ready for it.
  std::size_t ready_buffers_ = 0;
  /// A new block that this operation covers, in place of a clearing.
  device_memory* overwritten_ = nullptr;
  /// Why the driver refused an operation. The batches ahead of it still succeed.
  std::optional<error> refusal_;

  /// Runs native work, which may be slow. It starts when it is first needed.
  std::unique_ptr<job_thread> borrower_;
  /// Valid while that thread has the stream, and until its answer is taken.
  std::future<result<void>> loan_;

  /// The next segment, while the copier fills its slot.
  std::optional<segment> filling_;
  std::deque<segment> in_flight_;
  std::size_t calls_in_flight_ = 0;
  std::size_t launches_in_flight_ = 0;
  std::size_t slots_held_ = 0;
  std::chrono::nanoseconds expected_in_flight_{};
  /// When the oldest segment in flight got its turn.
  std::chrono::steady_clock::time_point front_since_;
};

} // namespace gpubridge::gpu::cuda
