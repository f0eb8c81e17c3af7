#include "cluster/runtime/strand.hpp"

#include <condition_variable>
#include <mutex>
#include <vector>

#include "cluster/runtime/exception_guard.hpp"
#include "os/waiting.hpp"

namespace gpubridge::net {

namespace {

/// A borrowed thread has work of its own, so it runs no more tasks in a row.
constexpr int max_borrowed_tasks = 16;

thread_local int strand_depth = 0;

class strand final : public mailbox, public std::enable_shared_from_this<strand> {
public:
  explicit strand(std::shared_ptr<mailbox> scheduled) : scheduled_(std::move(scheduled)) {}

  void post(std::function<void()> task) override {
    const std::scoped_lock lock(mutex_);
    if (!closed_) {
      waiting_.push_back(std::move(task));
      are_all_prompt_ = false;
      if (!std::exchange(busy_, true)) {
        schedule();
      }
    }
  }

  void run_if_idle(std::function<void()> task) override {
    std::unique_lock lock(mutex_);
    if (closed_) {
      return;
    }
    if (std::exchange(busy_, true)) {
      waiting_.push_back(std::move(task));
      return;
    }
    lock.unlock();
    run(task);
    lock.lock();
    for (auto left = max_borrowed_tasks - 1;
         are_all_prompt_ && !waiting_.empty() && std::ssize(waiting_) <= left;) {
      left -= static_cast<int>(waiting_.size());
      run_waiting(lock);
    }
    end_turn(lock);
  }

  void close() override {
    std::unique_lock lock(mutex_);
    closed_ = true;
    os::wait(idle_, lock, [this] { return !busy_; });
    lock.unlock();
    scheduled_->close();
  }

private:
  static void run(std::function<void()>& task) {
    ++strand_depth;
    run_guarded("a strand's task", std::exchange(task, nullptr));
    --strand_depth;
  }

  void run_waiting(std::unique_lock<std::mutex>& lock) {
    running_.swap(waiting_);
    are_all_prompt_ = true;
    lock.unlock();
    for (auto& task : running_) {
      run(task);
    }
    running_.clear();
    lock.lock();
  }

  void schedule() {
    scheduled_->post([this, alive = shared_from_this()] {
      std::unique_lock lock(mutex_);
      run_waiting(lock);
      end_turn(lock);
    });
  }

  void end_turn(const std::unique_lock<std::mutex>& /*held*/) {
    busy_ = !waiting_.empty();
    if (busy_) {
      schedule();
    } else if (closed_) {
      idle_.notify_all();
    }
  }

  const std::shared_ptr<mailbox> scheduled_;
  std::vector<std::function<void()>> running_;

  std::mutex mutex_;
  std::condition_variable idle_;
  std::vector<std::function<void()>> waiting_;
  /// None of those came by `post`.
  bool are_all_prompt_ = true;
  /// Some thread runs tasks, or the scheduler has been asked to.
  bool busy_ = false;
  bool closed_ = false;
};

} // namespace

std::shared_ptr<mailbox> make_strand(std::shared_ptr<mailbox> scheduled) {
  return std::make_shared<strand>(std::move(scheduled));
}

bool is_in_strand() {
  return strand_depth > 0;
}

} // namespace gpubridge::net
