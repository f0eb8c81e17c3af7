#include "cluster/runtime/timers.hpp"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>

#include <pthread.h>

#include "cluster/runtime/exception_guard.hpp"
#include "cluster/runtime/runtime.hpp"
#include "cluster/runtime/strand.hpp"
#include "os/fork.hpp"

namespace gpubridge::net {

namespace {

using clock = std::chrono::steady_clock;

/// The thread looks at the clock this often, so a gap of twice as much was a pause.
constexpr std::chrono::milliseconds tick_interval{250};

thread_local bool is_timer_thread = false;

class timer_queue {
public:
  timer_queue() {
    std::thread([this] {
      pthread_setname_np(pthread_self(), "gb.timers");
      is_timer_thread = true;
      while (true) {
        run_guarded("a timer's action", next_due());
      }
    }).detach();
  }

  timer_id start(std::chrono::milliseconds delay, std::function<void()> action, bool skips_pauses) {
    const std::scoped_lock lock(mutex_);
    const auto now = clock::now();
    const auto due = now + bounded(delay);
    const auto id = ++last_id_;
    const auto paused = skips_pauses ? std::optional(paused_by(now)) : std::nullopt;
    by_id_.emplace(id, by_time_.emplace(due, entry{id, std::move(action), paused}));
    if (due < wake_at_) {
      wake_at_ = due;
      changed_.notify_one();
    }
    return id;
  }

  void cancel(timer_id id) {
    schedule::node_type removed; // Its action is destroyed outside the lock.
    const std::scoped_lock lock(mutex_);
    if (const auto found = by_id_.extract(id)) {
      removed = by_time_.extract(found.mapped());
    }
  }

  clock::duration paused() {
    const std::scoped_lock lock(mutex_);
    return paused_by(clock::now());
  }

private:
  struct entry {
    timer_id id;
    std::function<void()> action;
    /// For a deadline, the pauses that its time already allows for.
    std::optional<clock::duration> paused;
  };
  using schedule = std::multimap<clock::time_point, entry>;

  /// Counts a pause that has just ended too, since any thread may be the first to run after it.
  clock::duration paused_by(clock::time_point now) const {
    const auto gap = now - last_tick_;
    return gap > 2 * tick_interval ? paused_ + gap : paused_;
  }

  std::function<void()> next_due() {
    std::unique_lock lock(mutex_);
    while (true) {
      const auto now = clock::now();
      paused_ = paused_by(now);
      last_tick_ = now;
      if (by_time_.empty() || by_time_.begin()->first > now) {
        // A cancelled timer's wake-up is kept. Otherwise each short-lived deadline would be the
        // earliest, and would wake this thread.
        wake_at_ = wake_at_ > now ? wake_at_ : now + tick_interval;
        wake_at_ = by_time_.empty() ? wake_at_ : std::min(wake_at_, by_time_.begin()->first);
        changed_.wait_until(lock, clock::time_point(wake_at_));
        continue;
      }
      auto first = by_time_.extract(by_time_.begin());
      auto& [id, action, paused] = first.mapped();
      if (!paused || *paused >= paused_) {
        by_id_.erase(id);
        return std::move(action);
      }
      first.key() += paused_ - std::exchange(*paused, paused_);
      auto& place = by_id_.at(id);
      place = by_time_.insert(std::move(first));
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  schedule by_time_;
  std::unordered_map<timer_id, schedule::iterator> by_id_;
  clock::time_point wake_at_;
  timer_id last_id_ = 0;
  clock::time_point last_tick_ = clock::now();
  clock::duration paused_{};
};

} // namespace

timer_id start_timer(std::chrono::milliseconds delay, std::function<void()> action) {
  if (os::simulated != nullptr) {
    return os::simulated->start_timer(bounded(delay), std::move(action), false);
  }
  return os::per_process<timer_queue>().start(delay, std::move(action), false);
}

std::chrono::nanoseconds time_paused() {
  if (os::simulated != nullptr) {
    return os::simulated->time_paused();
  }
  return os::per_process<timer_queue>().paused();
}

timer_id start_deadline(std::chrono::milliseconds delay, std::function<void()> action) {
  if (os::simulated != nullptr) {
    return os::simulated->start_timer(bounded(delay), std::move(action), true);
  }
  return os::per_process<timer_queue>().start(delay, std::move(action), true);
}

void cancel_timer(timer_id timer) {
  if ((timer & os::simulated_process::timer_bit) != 0) {
    if (os::simulated != nullptr) {
      os::simulated->cancel_timer(timer);
    }
  } else if (timer != 0) {
    os::per_process<timer_queue>().cancel(timer);
  }
}

bool may_block() {
  return !is_in_strand() && (os::simulated != nullptr ? os::simulated->may_block()
                                                      : !is_timer_thread && !is_actor_thread());
}

} // namespace gpubridge::net
