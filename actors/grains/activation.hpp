#pragma once

// The life of one grain on one node.
//
//   empty ──a call waits──▶ restored ──on_activate──▶ active ──on_deactivate, save──▶ ended
//     ▲                         ▲                      │ │
//     │                         └───── the save fails ─┘ │
//     └───── work that it queued has failed unseen ──────┘
//
// A saved reminder that is due counts as a call that waits. Each step, call, timer, reminder, slice
// of a background task and checkpoint is one turn, and none starts unless the node's lease holds.
// Under a new lease, the first turn makes sure that no other node has taken the grain over. If one
// has, or the device is lost, the activation ends from any state, unsaved. A stateless worker has
// no lease and no save, and goes back to empty when it is idle.

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include <gpubridge/limits.hpp>

#include "actors/grains/grain_strand.hpp"
#include "actors/grains/inbox.hpp"
#include "actors/grains/live_grain.hpp"
#include "actors/tracing/trace_collector.hpp"
#include "cluster/runtime/actor_pool.hpp"
#include "cluster/store/lease_keeper.hpp"

namespace gpubridge::actors {

/// How long before its reminder a grain is woken.
inline constexpr std::chrono::seconds reminder_lead{5};

/// What is to become of the directory's entry for an activation that has ended.
enum class entry_fate : std::uint8_t {
  gone,
  to_remove,
  /// As that, unless the node to which the grain is moving replaces it.
  to_hand_over,
  /// The grain's record lacks something that its callers may have seen.
  to_give_up,
};

/// How far the node that holds the store has come in stopping.
enum class store_phase : std::uint8_t {
  open,
  /// Grains take only each other's calls, and their timers wait.
  finishing,
  /// It is about to stop, or has. Grains save, and take no calls.
  closing,
};

/// What all of a node's activations share. It outlives their last turn.
struct grain_services {
  std::string address;
  node_limits limits;
  net::directory directory;
  state_files files;
  std::shared_ptr<net::growing_pool> threads;
  std::shared_ptr<checkpoint_scheduler> checkpoints;
  std::shared_ptr<trace_collector> traces;
  /// Hears, on its strand, of each activation that has ended, and whether all is saved.
  std::function<void(std::string name, result<void>, entry_fate)> on_ended{};
  std::atomic<store_phase> store = store_phase::open;
  /// No timer, reminder or background task runs any more.
  std::atomic<bool> is_draining = false;
  /// Counts the steps of a drain.
  std::atomic<std::uint64_t> departures = 0;
};

/// Its public functions are safe to use from any thread.
class activation final : public grain_inbox::taker,
                         public grain_saver::owner,
                         public std::enable_shared_from_this<activation> {
public:
  using time_point = std::chrono::steady_clock::time_point;

  struct placing {
    const grain_type& type;
    grain_device& home_device;
    type_tally& tally;
    std::shared_ptr<grain_inbox> inbox;
  };

  /// `term` is that of the acquisition, and null for a stateless worker.
  activation(grain_services& node, placing where, std::string name, std::uint64_t identity,
             std::shared_ptr<const net::lease_term> term, net::grain_listing acquired);
  activation(const activation&) = delete;
  activation& operator=(const activation&) = delete;
  ~activation() override;

  /// Once to start it, and whenever its device may have changed.
  void wake() override;
  void on_interleaved_call() override;
  void use_term(std::shared_ptr<const net::lease_term> term);
  void on_checkpoint_due() override;
  std::shared_ptr<grain_saver::owner> share() override { return shared_from_this(); }

  /// `done` hears, on its strand, whether the grain has gone back to before `seen`.
  void check_mark(messages::change_mark seen, std::function<void(std::optional<error>)> done);

  /// Leaves unless it is busy or cannot save, and then calls `done`.
  void evict(std::function<void()> done);
  /// Ends after the present turn, with all saved, or else calls `on_stay` on its strand. It stays
  /// if that turn outlasts `patience`, and unless `is_forced` if it would lose work.
  void move(bool is_forced, std::chrono::milliseconds patience, std::function<void(error)> on_stay);
  /// Restores and activates the grain with no call waiting.
  void start_unasked();
  /// Ends once its sealed inbox is empty, even if it cannot save.
  void stop(bool saves);
  /// Its code waits for other grains no more.
  void hurry(error cause);
  /// The same for the present turn alone.
  void cut_turn_short(error cause);
  /// Its code waits for nothing more, and it ends unsaved.
  void abort(error cause);

  void probe(messages::probe_grain search, std::shared_ptr<probe_answer> answer);
  /// The same if this one runs the probe's call, alone or in a span.
  void probe_if_running(messages::probe_grain search, std::shared_ptr<probe_answer> answer,
                        std::function<void()> otherwise);

  const std::string& name() const { return strand_->name(); }
  /// Since its last call; `time_point::max()` while it is at work, or could not save just now.
  time_point idle_since() const { return idle_since_; }
  /// Of its named buffers. At least 1 if it has used its device, since it may hold others.
  std::uint64_t held_bytes() const { return held_bytes_; }
  const load_meter& meter() const { return *strand_->meter(); }
  /// Whether a move that is not forced would have gone ahead after its last turn.
  bool is_movable() const { return is_movable_; }
  bool is_working() const { return is_working_; }
  /// `time_point::max()` while all is saved.
  time_point unsaved_since() const { return saver_ ? saver_->unsaved_since() : time_point::max(); }

private:
  /// An open queue takes more memory than all the rest of an idle grain.
  static constexpr std::chrono::seconds queue_idle_time{1};
  static constexpr std::chrono::milliseconds lapse_check_interval{500};

  struct interleaved_call {
    std::shared_ptr<grain_strand> home;
    std::list<waiting_call> calls;
  };

  struct move_request {
    bool is_forced = false;
    std::function<void(error)> on_stay;
    bool has_begun = false;
  };

  template <class Change>
  void tell(Change change);
  static detail::detached work(std::shared_ptr<activation> self);
  std::optional<task<void>> next_turn();
  std::optional<task<void>> next_turn_of_grain(time_point now);
  std::optional<error> reason_to_end() const;
  bool may_run() const;
  std::optional<task<void>> next_turn_while_paused();
  void rest();
  time_point next_duty(time_point now) const;
  bool runs_chores() const;
  time_point next_reminder() const;
  /// The next timer, reminder or slice of a background task.
  time_point next_chore() const;
  /// Interleaved calls or background tasks.
  bool has_work_aside() const;
  time_point idle_deadline() const;

  task<void> reacquire();
  task<void> restore();
  task<void> activate();
  task<void> serve(std::list<waiting_call> calls);
  std::vector<detail::invocation> invocations_of(std::list<waiting_call>& calls) const;
  /// What answers `call`, and measures and traces it then.
  net::channel::reply_handler measured(waiting_call& call, call_times& times) const;
  /// Logs the failure of a one-way call.
  void answer(std::list<waiting_call>& calls, std::span<detail::invocation> invocations,
              const result<void>& whole);
  call_times& times_of(const detail::grain_method& method) const;
  task<void> run_chore();
  /// It is measured and traced as a call that arrived when it was due.
  task<void> run_reminder();
  /// After the grain's code has run: checks what it has queued, and sees to its changes.
  task<void> account(bool has_failed, bool is_const);
  task<void> checkpoint();
  task<void> go_back_if_fails(task<void> step);
  task<void> depart();
  task<void> depart_to_move();
  bool would_lose_work() const;
  /// Calls the move off, if there is one.
  void stay(error cause);
  /// For the evictor and the rebalancer.
  void publish_state();

  void start_interleaved_calls();
  void start_interleaved(std::list<waiting_call> calls);
  static detail::detached run_interleaved(std::shared_ptr<activation> self,
                                          std::list<interleaved_call>::iterator call);
  void abandon_interleaved(const error& cause) const;
  /// Waits for them, and fails their waits after `grace`.
  task<void> end_interleaved(error cause, std::chrono::milliseconds grace);
  /// Null unless that call is one of them.
  grain_strand* home_of_interleaved(std::uint64_t number) const;

  void fail_to_start(error cause);
  void drop_grain();
  void end(result<void> outcome);
  /// For a step of which a grain that is stopping has only so many.
  void note_progress() const;
  void end_eviction();
  error from_here(error cause) const;

  grain_services& node_;
  const placing where_;
  const std::shared_ptr<grain_strand> strand_;
  std::shared_ptr<const net::lease_term> term_;
  /// Empty for a stateless worker.
  std::optional<grain_saver> saver_;
  std::unique_ptr<live_grain> grain_;
  /// Null unless a method is running.
  const std::list<waiting_call>* running_calls_ = nullptr;
  std::list<interleaved_call> interleaved_;
  /// The turn that waits for them to end.
  std::coroutine_handle<> awaits_interleaved_;

  /// Why the grain has gone back to its last save, until a caller has been told.
  std::unique_ptr<error> setback_;
  std::unique_ptr<error> aborted_by_;
  std::function<void()> on_evicted_;
  std::shared_ptr<move_request> move_;
  time_point last_call_;
  time_point queue_kept_until_;
  time_point reacquire_from_;
  time_point poll_at_;
  /// No reminder restores it before this.
  time_point restores_from_;
  time_point alarm_at_ = time_point::max();
  net::timer_id alarm_ = 0;
  bool is_active_ = false;
  bool starts_unasked_ = false;
  bool needs_reacquire_ = false;
  bool is_checkpoint_due_ = false;
  /// Tasks that a turn started have run on after it.
  bool needs_accounting_ = false;
  bool is_stopping_ = false;
  bool saves_ = true;
  bool last_save_failed_ = false;
  bool chore_ran_last_ = false;
  /// It was last restored with no call waiting.
  bool is_restored_unasked_ = false;
  /// The present turn may change the grain.
  bool is_amid_change_ = false;
  bool has_ended_ = false;

  std::atomic<bool> is_working_ = false;
  std::atomic<bool> is_movable_ = false;
  std::atomic<bool> is_about_to_interleave_ = false;
  std::atomic<time_point> idle_since_ = time_point::max();
  std::atomic<std::uint64_t> held_bytes_ = 0;
};

} // namespace gpubridge::actors
