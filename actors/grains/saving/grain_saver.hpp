#pragma once

// Carries out one activation's saving policy.
//
// It writes the snapshots that it is given one at a time, beside the grain's turns. A snapshot that
// waits is replaced by the next, so calls that come during a commit share the one after it. Under
// `saving::every_call` it holds each answer back until the change that it tells of is committed.
//
// A commit waits for what the grain has published. So a crash loses no message of a saved change.

#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include <gpubridge/grain_type.hpp>

#include "actors/grains/grain_strand.hpp"
#include "actors/grains/saving/checkpoint_scheduler.hpp"
#include "actors/grains/saving/grain_state.hpp"
#include "actors/grains/type_tally.hpp"
#include "client/hosting/open_calls.hpp"

namespace gpubridge::actors {

/// It belongs to the activation's strand.
class grain_saver {
public:
  using time_point = std::chrono::steady_clock::time_point;

  class owner : public checkpoint_scheduler::target {
  public:
    /// The saves in the background have ended.
    virtual void wake() = 0;
    virtual std::shared_ptr<owner> share() = 0;
  };

  struct setting {
    owner& grain;
    grain_strand& strand;
    checkpoint_scheduler& checkpoints;
    type_tally& tally;
    saving policy;
  };

  grain_saver(setting given, const net::directory& store, state_files& files,
              net::grain_listing acquired);

  saving policy() const { return with_.policy; }
  grain_state& state() { return state_; }
  const grain_state& state() const { return state_; }
  change_history& history() { return state_.history(); }

  /// Those of the grain's present object.
  void follow(std::shared_ptr<client::open_calls> calls) { calls_ = std::move(calls); }

  /// Moves the mark on.
  void note_change();
  /// Whether the present mark is in a snapshot that is saved or being saved.
  bool is_captured() { return history().current() <= captured_ || !history().has_unsaved_change(); }
  /// Has the owner hear of a checkpoint in due time, if the policy has any. `size_bytes` is of all
  /// that the grain saves.
  void schedule(std::uint64_t size_bytes);
  void schedule_under_any_policy(std::uint64_t size_bytes);
  void on_checkpoint_begun() { is_scheduled_ = false; }
  /// Logs it, and schedules the next.
  void on_checkpoint_failed(const error& cause);

  future<void> save(grain_snapshot snapshot);
  /// The same with nobody waiting, so a failure is logged and made up for.
  void save_in_background(grain_snapshot snapshot);
  bool is_busy() const { return is_busy_; }
  /// Whether it is busy. If so, it wakes its owner when it no longer is.
  bool poll_busy() { return wakes_owner_ = is_busy_; }
  /// Ready once it is not busy.
  future<void> rest();
  task<void> erase();
  /// The grain's object has been dropped. It is not busy.
  void go_back();

  /// Gives a call that has run its answer, now or after a commit.
  void answer(net::channel::reply_handler respond, messages::grain_answer reply);
  bool holds_answers() const { return !held_.empty(); }

  /// From any thread; `time_point::max()` while all is saved.
  time_point unsaved_since() const { return unsaved_since_; }

private:
  /// It needs no deadline, since each step of a save has one.
  using waiter = std::shared_ptr<detail::future_state<void>>;

  struct job {
    grain_snapshot snapshot;
    time_point taken_at;
    std::vector<waiter> waiters{};
  };

  struct held_answer {
    messages::change_mark mark;
    net::channel::reply_handler respond;
    messages::grain_answer reply;
  };

  void submit(grain_snapshot snapshot, waiter done);
  detail::detached write_jobs(std::shared_ptr<owner> alive);
  task<void> await_publications();
  task<void> write(job& next);
  void finish(const job& done, const result<void>& outcome);
  void release_answers(messages::change_mark up_to, const result<void>& outcome);
  void send(held_answer next);

  const setting with_;
  grain_state state_;
  std::shared_ptr<client::open_calls> calls_;
  std::unique_ptr<job> next_job_;
  std::vector<held_answer> held_;
  std::vector<waiter> resting_;
  messages::change_mark captured_;
  std::uint64_t size_bytes_ = 0;
  std::atomic<time_point> unsaved_since_ = time_point::max();
  bool is_busy_ = false;
  bool wakes_owner_ = false;
  bool is_scheduled_ = false;
};

} // namespace gpubridge::actors
