#pragma once

// The tasks that a grain has spawned.
//
// One runs in slices, from a wait to the next. When what it waits for is ready, it only joins a
// line, and the activation runs its next slice as a turn. So it never finds the grain in the middle
// of a method, and what it changes is checked and saved as a timer's changes are.

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "actors/grains/grain_strand.hpp"
#include "actors/grains/inbox.hpp"

namespace gpubridge::actors {

/// It belongs to the grain's strand.
class background_tasks {
public:
  using time_point = std::chrono::steady_clock::time_point;
  using action = std::function<task<void>()>;

  class job final : public client::task_home, public std::enable_shared_from_this<job> {
  public:
    job(background_tasks& owner, std::string name, action start)
        : owner_(owner), name_(std::move(name)), start_(std::move(start)) {}
    job(const job&) = delete;
    job& operator=(const job&) = delete;
    ~job() override;

    const std::string& name() const { return name_; }
    /// Nothing until it has ended.
    const std::optional<result<void>>& outcome() const { return outcome_; }

    client::task_home& for_started_tasks() override { return owner_.strand_; }
    void resume_after(std::shared_ptr<detail::future_core> awaited,
                      std::coroutine_handle<> sleeper) override;

  private:
    friend background_tasks;

    void run_slice();

    background_tasks& owner_;
    const std::string name_;
    /// The task may refer to it.
    const action start_;
    std::optional<task<void>> work_;
    std::optional<task<void>::awaiter> root_;
    std::coroutine_handle<> next_;
    std::shared_ptr<detail::future_core> awaited_;
    std::optional<result<void>> outcome_;
  };

  /// `grain` is woken when a task can go on.
  background_tasks(grain_strand& strand, grain_inbox::taker& grain)
      : strand_(strand), grain_(grain) {}

  /// Replaces the one of that name.
  result<void> start(const std::string& name, action work);
  void cancel(const std::string& name);
  /// Unless it has been replaced.
  void cancel(const job& running);
  void cancel_all();
  bool has(const std::string& name) const { return jobs_.contains(name); }
  bool is_empty() const { return jobs_.empty(); }

  /// Since when the next has been able to go on; `time_point::max()` for none.
  time_point ready_since() const { return ready_.empty() ? time_point::max() : ready_[0].first; }
  /// Runs its slice; null if it has been cancelled. The caller keeps it until the tasks that it has
  /// started have ended, as they may refer to it.
  std::shared_ptr<job> run_next();

private:
  grain_strand& strand_;
  grain_inbox::taker& grain_;
  std::map<std::string, std::shared_ptr<job>> jobs_;
  std::deque<std::pair<time_point, std::weak_ptr<job>>> ready_;
};

} // namespace gpubridge::actors
