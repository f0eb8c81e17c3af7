#include "cluster/runtime/actor_pool.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <system_error>
#include <vector>

#include <fmt/format.h>
#include <pthread.h>

#include "cluster/runtime/exception_guard.hpp"
#include "cluster/runtime/timers.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"
#include "os/thread.hpp"
#include "os/waiting.hpp"

namespace gpubridge::net {

namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr auto stall_time = 200ms;
constexpr auto spare_idle_time = 10s;
constexpr auto log_interval = 10s;
constexpr std::size_t max_spare_threads = 1024;
constexpr std::size_t max_named_tasks = 8;

/// One of the pool's actors, or a spare thread.
struct runner {
  std::shared_ptr<mailbox> actor{};
  os::thread thread{};
  bool has_retired = false;
  std::mutex label_mutex{};
  const std::string* label = nullptr;
};

thread_local runner* current_runner = nullptr;

void set_label(const std::string* text) {
  if (current_runner != nullptr) {
    const std::scoped_lock lock(current_runner->label_mutex);
    current_runner->label = text;
  }
}

class actor_pool final : public growing_pool, public std::enable_shared_from_this<actor_pool> {
public:
  actor_pool(spawner& actors, unsigned size, bool grows) : grows_(grows) {
    while (runners_.size() < size) {
      idle_.push_back(&runners_.emplace_back());
      idle_.back()->actor = actors.spawn();
    }
  }

  void post(std::function<void()> task) override {
    std::unique_lock lock(mutex_);
    if (is_closed_) {
      return;
    }
    waiting_.push_back(std::move(task));
    if (!idle_.empty()) {
      auto* const member = idle_.back();
      idle_.pop_back();
      watch(lock);
      lock.unlock();
      give_turn(*member);
    } else {
      has_work_.notify_one();
      watch(lock);
    }
  }

  bool is_stuck() const override { return is_stuck_; }

  void close() override {
    {
      const std::scoped_lock lock(mutex_);
      is_closed_ = true;
    }
    has_work_.notify_all();
    for (auto& each : runners_) {
      if (each.actor) {
        each.actor->close();
      } else if (each.thread.joinable()) {
        each.thread.join();
      }
    }
  }

private:
  void give_turn(runner& member) {
    member.actor->post([this, &member] {
      std::unique_lock lock(mutex_);
      work(member, lock);
      if (waiting_.empty()) {
        idle_.push_back(&member);
      } else {
        give_turn(member);
      }
    });
  }

  /// In a simulation nothing else runs meanwhile, so it takes one task a turn.
  void work(runner& self, std::unique_lock<std::mutex>& lock) {
    current_runner = &self;
    while (!waiting_.empty()) {
      auto task = std::move(waiting_.front());
      waiting_.pop_front();
      ++started_;
      is_stuck_ = false;
      lock.unlock();
      run_guarded("a pool's task", std::exchange(task, nullptr));
      lock.lock();
      if (os::simulated != nullptr && self.actor && !is_closed_) {
        break;
      }
    }
    current_runner = nullptr;
  }

  void work_as_spare(runner& self) {
    pthread_setname_np(pthread_self(), "gb.spare");
    std::unique_lock lock(mutex_);
    do {
      work(self, lock);
    } while (!is_closed_ && os::wait_until(has_work_, lock, os::now() + spare_idle_time,
                                           [this] { return is_closed_ || !waiting_.empty(); }));
    self.has_retired = true;
  }

  /// Once no actor is left, sees whether the tasks that wait now get their turn.
  void watch(const std::unique_lock<std::mutex>& /*held*/) {
    if (grows_ && idle_.empty() && !std::exchange(is_watching_, true)) {
      start_timer(stall_time, [weak = weak_from_this(), started = started_] {
        if (const auto self = weak.lock()) {
          self->check_progress(started);
        }
      });
    }
  }

  void check_progress(std::uint64_t started_before) {
    const std::unique_lock lock(mutex_);
    is_watching_ = false;
    if (is_closed_ || waiting_.empty()) {
      return;
    }
    if (started_ == started_before) {
      relieve();
    }
    watch(lock);
  }

  /// Doubles the threads, since the next tasks may block too.
  void relieve() {
    runners_.remove_if([](runner& each) {
      if (each.has_retired) {
        each.thread.join();
      }
      return each.has_retired;
    });
    const auto blocked = runners_.size();
    const auto room = max_spare_threads - std::min(blocked, max_spare_threads);
    const auto names = labels();
    if (const auto now = os::now(); now >= log_from_ && !names.empty()) {
      log_from_ = now + log_interval;
      os::log_warning(fmt::format(
          "all {} threads for grains are held, by {}{}; {}. A method should co_await, not block",
          blocked, fmt::join(names, ", "), names.size() < blocked ? " and others" : "",
          room != 0 ? "the node starts more" : "no more may start, so other grains wait"));
    }
    is_stuck_ = room == 0;
    for (auto wanted = std::min({blocked, waiting_.size(), room}); wanted != 0; --wanted) {
      auto& spare = runners_.emplace_back();
      try {
        spare.thread = os::thread([this, &spare] { work_as_spare(spare); });
      } catch (const std::system_error& refusal) {
        runners_.pop_back();
        is_stuck_ = true;
        os::log_error(fmt::format("cannot start a thread for grains: {}", refusal.what()));
        return;
      }
    }
  }

  std::vector<std::string> labels() {
    std::vector<std::string> names;
    for (auto& each : runners_) {
      const std::scoped_lock lock(each.label_mutex);
      if (each.label != nullptr && names.size() < max_named_tasks) {
        names.push_back(*each.label);
      }
    }
    return names;
  }

  const bool grows_;
  std::mutex mutex_;
  /// For the spare threads.
  std::condition_variable has_work_;
  /// It stays as it is once the pool is closed.
  std::list<runner> runners_;
  std::vector<runner*> idle_;
  std::deque<std::function<void()>> waiting_;
  std::uint64_t started_ = 0;
  steady_clock::time_point log_from_;
  std::atomic<bool> is_stuck_ = false;
  bool is_watching_ = false;
  bool is_closed_ = false;
};

} // namespace

std::shared_ptr<mailbox> make_actor_pool(spawner& actors, unsigned size) {
  return std::make_shared<actor_pool>(actors, size, false);
}

std::shared_ptr<growing_pool> make_growing_pool(spawner& actors, unsigned size) {
  return std::make_shared<actor_pool>(actors, size, true);
}

task_label::task_label(const std::string& text) {
  set_label(&text);
}

task_label::~task_label() {
  set_label(nullptr);
}

} // namespace gpubridge::net
