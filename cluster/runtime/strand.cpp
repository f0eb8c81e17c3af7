#include "cluster/runtime/strand.hpp"

#include <condition_variable>
#include <mutex>
#include <vector>

#include "cluster/runtime/exception_guard.hpp"
#include "os/waiting.hpp"

namespace gpubridge::net {

namespace {

thread_local int strand_depth = 0;

class strand final : public mailbox, public std::enable_shared_from_this<strand> {
public:
  explicit strand(std::shared_ptr<mailbox> scheduled) : scheduled_(std::move(scheduled)) {}

  void post(std::function<void()> task) override {
    const std::scoped_lock lock(mutex_);
    if (!closed_) {
      waiting_.push_back(std::move(task));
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
    end_turn();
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

  void schedule() {
    scheduled_->post([this, alive = shared_from_this()] {
      {
        const std::scoped_lock lock(mutex_);
        running_.swap(waiting_);
      }
      for (auto& task : running_) {
        run(task);
      }
      running_.clear();
      end_turn();
    });
  }

  /// A borrowed thread has work of its own, so what has gathered goes to the scheduler.
  void end_turn() {
    const std::scoped_lock lock(mutex_);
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
