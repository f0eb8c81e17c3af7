#include "client/queues/shared_outcome.hpp"

#include <memory>
#include <utility>

#include "os/log.hpp"
#include "os/ring.hpp"

namespace gpubridge::client {

void shared_outcome::reach(const result<void>& outcome) {
  std::unique_lock lock(mutex_);
  if (is_known_) {
    return;
  }
  outcome_ = outcome;
  is_known_ = true;
  auto waiting = std::exchange(waiters_, {});
  lock.unlock();
  // An outcome may pass down a chain of queues of any length, so the outermost call does them all.
  thread_local os::ring<std::pair<waiter, result<void>>>* outermost = nullptr;
  os::ring<std::pair<waiter, result<void>>> due;
  for (auto& done : waiting) {
    (outermost != nullptr ? *outermost : due).emplace_back(std::move(done), outcome);
  }
  if (outermost != nullptr) {
    return;
  }
  outermost = &due;
  const std::unique_ptr<void, void (*)(void*)> restore(&due, [](void*) { outermost = nullptr; });
  while (!due.empty()) {
    const auto [done, verdict] = std::move(due.front());
    due.pop_front();
    done(verdict);
  }
}

void shared_outcome::when_reached(waiter done) {
  std::unique_lock lock(mutex_);
  if (!is_known_) {
    waiters_.push_back(std::move(done));
    return;
  }
  lock.unlock();
  done(outcome_);
}

joint_work::~joint_work() {
  if (warning_ && !warning_->empty()) {
    os::log_warning(*warning_);
  }
}

void joint_work::call_off(const error& cause) {
  for (const auto& cancel : helpers) {
    cancel(fail(cause));
  }
  failure.reach(fail(cause));
}

void joint_work::note(std::string warning) {
  const std::scoped_lock lock(mutex_);
  if (!warning_ || warning.empty()) {
    warning_ = std::move(warning);
  }
}

} // namespace gpubridge::client
