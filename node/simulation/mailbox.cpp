#include "node/simulation/mailbox.hpp"

#include <deque>

#include "cluster/runtime/exception_guard.hpp"
#include "os/waiting.hpp"

namespace gpubridge::testing {

namespace {

class mailbox final : public net::mailbox, public std::enable_shared_from_this<mailbox> {
public:
  explicit mailbox(std::shared_ptr<process> owner) : owner_(std::move(owner)) {}

  void post(std::function<void()> task) override {
    if (!is_closed_) {
      waiting_.push_back(std::move(task));
      if (!std::exchange(is_scheduled_, true)) {
        schedule();
      }
    }
  }

  void close() override {
    is_closed_ = true;
    while (is_scheduled_) {
      owner_->block([this] { return !is_scheduled_; }, os::no_deadline);
    }
  }

private:
  void schedule() {
    owner_->soon([self = shared_from_this()] { self->take_turn(); });
  }

  void take_turn() {
    for (auto count = owner_->chance().share_of(waiting_.size()); count != 0; --count) {
      auto task = std::move(waiting_.front());
      waiting_.pop_front();
      net::run_guarded("an actor's task", std::exchange(task, nullptr));
    }
    is_scheduled_ = !waiting_.empty();
    if (is_scheduled_) {
      schedule();
    }
  }

  const std::shared_ptr<process> owner_;
  std::deque<std::function<void()>> waiting_;
  bool is_scheduled_ = false;
  bool is_closed_ = false;
};

} // namespace

std::shared_ptr<net::mailbox> make_mailbox(std::shared_ptr<process> owner) {
  return std::make_shared<mailbox>(std::move(owner));
}

} // namespace gpubridge::testing
