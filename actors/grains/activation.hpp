#pragma once

// The life of one grain on one node.
//
//   empty ──a call waits──▶ restored ──on_activate──▶ active ──on_deactivate, save──▶ ended
//     ▲                         ▲                      │ │
//     │                         └───── the save fails ─┘ │
//     └───── work that it queued has failed unseen ──────┘
//
// Each step, call and timer is one turn, and none that runs the application's code starts unless
// the node's lease holds. Losing the lease or the device ends the activation from any state,
// unsaved. A stateless worker has no lease and no save, and goes back to empty when it is idle.

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include <gpubridge/limits.hpp>

#include "actors/grains/grain_strand.hpp"
#include "actors/grains/inbox.hpp"
#include "actors/grains/live_grain.hpp"
#include "cluster/store/lease_keeper.hpp"

namespace gpubridge::actors {

/// What all of a node's activations share. It outlives their last turn.
struct grain_services {
  std::string address;
  node_limits limits;
  net::directory directory;
  state_files files;
  std::shared_ptr<net::mailbox> threads;
  /// Hears, on its strand, of each activation that has ended, and whether all is saved.
  std::function<void(std::string name, result<void>)> on_ended{};
};

/// Of one grain type on one node.
struct call_counts {
  std::atomic<std::uint64_t> calls = 0;
  std::atomic<std::uint64_t> failed_calls = 0;
};

/// Its public functions are safe to use from any thread.
class activation final : public grain_inbox::taker,
                         public std::enable_shared_from_this<activation> {
public:
  using time_point = std::chrono::steady_clock::time_point;

  struct placing {
    const grain_type& type;
    device_seat& seat;
    call_counts& counts;
    std::shared_ptr<grain_inbox> inbox;
    /// Null for a stateless worker.
    std::shared_ptr<const net::lease_term> term;
  };

  activation(grain_services& node, placing where, std::string name, std::uint64_t identity,
             messages::revision epoch, net::saved_record claimed);
  activation(const activation&) = delete;
  activation& operator=(const activation&) = delete;
  ~activation() override;

  /// Once to start it, and whenever its lease or device may have changed.
  void wake() override;

  /// Leaves unless it is busy or cannot save, and then calls `done`.
  void evict(std::function<void()> done);
  /// Ends once its sealed inbox is empty, even if it cannot save.
  void stop(bool saves);
  /// Its code waits for other grains no more.
  void hurry(error cause);
  /// Its code waits for nothing more, and it ends unsaved.
  void abort(error cause);

  void probe(messages::probe_grain search, std::shared_ptr<probe_answer> answer);
  /// The same if this one runs the probe's call, alone or in a span.
  void probe_if_running(messages::probe_grain search, std::shared_ptr<probe_answer> answer,
                        std::function<void()> otherwise);

  /// Since its last call; `time_point::max()` while it is at work, or could not save just now.
  time_point idle_since() const { return idle_since_; }
  /// Of its named buffers. At least 1 if it has used its device, since it may hold others.
  std::uint64_t held_bytes() const { return held_bytes_; }

private:
  template <class Change>
  void tell(Change change);
  static detail::detached work(std::shared_ptr<activation> self);
  std::optional<task<void>> next_turn();
  std::optional<task<void>> next_turn_of_grain(time_point now);
  std::optional<error> reason_to_end() const;
  void rest();
  time_point idle_deadline() const;

  task<void> restore();
  task<void> activate();
  task<void> serve(std::list<waiting_call> calls);
  task<void> run_timer();
  task<void> go_back_if_fails(task<void> step);
  task<void> depart();

  void fail_to_start(error cause);
  void drop_grain();
  void end(result<void> outcome);
  void end_eviction();
  error from_here(error cause) const;
  const std::string& name() const { return strand_->name(); }

  grain_services& node_;
  const placing where_;
  const std::shared_ptr<grain_strand> strand_;
  std::optional<grain_state> state_;
  std::unique_ptr<live_grain> grain_;
  /// Null unless a method is running.
  const std::list<waiting_call>* running_calls_ = nullptr;

  /// For the next call, which would not know otherwise that the grain has lost its last changes.
  std::unique_ptr<error> setback_;
  std::unique_ptr<error> aborted_by_;
  std::function<void()> on_evicted_;
  time_point last_call_;
  time_point queue_kept_until_;
  time_point alarm_at_ = time_point::max();
  net::timer_id alarm_ = 0;
  bool is_working_ = false;
  bool is_active_ = false;
  bool is_stopping_ = false;
  bool saves_ = true;
  bool last_save_failed_ = false;
  bool timer_ran_last_ = false;
  bool has_ended_ = false;

  std::atomic<time_point> idle_since_ = time_point::max();
  std::atomic<std::uint64_t> held_bytes_ = 0;
};

} // namespace gpubridge::actors
