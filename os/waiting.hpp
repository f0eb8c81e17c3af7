#pragma once

// The ways for a thread of a node or a client to wait. A simulated thread lets the others run.

#include <chrono>
#include <future>
#include <mutex>

#include "os/clock.hpp"
#include "os/simulated_process.hpp"

namespace gpubridge::os {

inline constexpr auto no_deadline = std::chrono::steady_clock::time_point::max();

/// As `condition.wait_until`.
template <class Condition, class Predicate>
bool wait_until(Condition& condition, std::unique_lock<std::mutex>& lock,
                std::chrono::steady_clock::time_point deadline, Predicate is_over) {
  while (simulated != nullptr) {
    if (const bool over = is_over(); over || simulated->now() >= deadline) {
      return over;
    }
    lock.unlock();
    simulated->block(
        [&] {
          const std::scoped_lock again(*lock.mutex());
          return is_over();
        },
        deadline);
    lock.lock();
  }
  if (deadline != no_deadline) {
    return condition.wait_until(lock, deadline, is_over);
  }
  condition.wait(lock, is_over);
  return true;
}

template <class Condition, class Predicate>
void wait(Condition& condition, std::unique_lock<std::mutex>& lock, Predicate is_over) {
  wait_until(condition, lock, no_deadline, std::move(is_over));
}

/// Whether `answer` has become ready within `patience`.
template <class T>
bool wait_for(const std::future<T>& answer, std::chrono::nanoseconds patience) {
  const auto is_ready = [&answer](std::chrono::nanoseconds within = {}) {
    return answer.wait_for(within) == std::future_status::ready;
  };
  for (const auto deadline = now() + patience; simulated != nullptr && !is_ready();) {
    if (simulated->now() >= deadline) {
      return false;
    }
    simulated->block(is_ready, deadline);
  }
  return is_ready(patience);
}

/// As `answer.get()`.
template <class T>
T await(std::future<T> answer) {
  const auto is_ready = [&answer] {
    return answer.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  while (simulated != nullptr && !is_ready()) {
    simulated->block(is_ready, no_deadline);
  }
  return answer.get();
}

} // namespace gpubridge::os
