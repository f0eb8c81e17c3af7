#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>

#include "os/waiting.hpp"

// One thread serves all of a process's timers. CAF's own timeouts cannot be cancelled, so each
// deadline would hold its memory until it expired.

namespace gpubridge::net {

/// Stands in for "never", which would overflow the clock.
constexpr std::chrono::milliseconds longest_delay = std::chrono::hours(24 * 365 * 50);

/// `delay`, made safe to add to the present time.
constexpr std::chrono::milliseconds bounded(std::chrono::milliseconds delay) {
  return std::clamp(delay, std::chrono::milliseconds(0), longest_delay);
}

/// Never 0.
using timer_id = std::uint64_t;

/// Runs `action` on the timer thread after `delay`. It must not block.
timer_id start_timer(std::chrono::milliseconds delay, std::function<void()> action);

/// How long this process has not run, as under SIGSTOP or at a breakpoint. It counts from the first
/// use of a timer, and only pauses of half a second or more.
std::chrono::nanoseconds time_paused();

/// A steady clock that stands still in those pauses. It may step back by a fraction of a second.
inline std::chrono::steady_clock::time_point running_time() {
  const auto now = os::now();
  return now - time_paused();
}

/// A timer by that clock, for giving up on others: their answer may have come during the pause.
timer_id start_deadline(std::chrono::milliseconds delay, std::function<void()> action);

/// `condition.wait_for` by that clock.
template <class Condition, class Lock, class Predicate>
bool wait_within(Condition& condition, Lock& lock, std::chrono::milliseconds patience,
                 Predicate is_over) {
  if (is_over()) {
    return true;
  }
  for (const auto end = running_time() + bounded(patience);
       !os::wait_until(condition, lock, end + time_paused(), is_over);) {
    if (running_time() >= end) {
      return false;
    }
  }
  return true;
}

/// Does not wait for an action that has already begun.
void cancel_timer(timer_id timer);

/// False on a thread whose waiting would hold up the very work that it waits for.
bool may_block();

} // namespace gpubridge::net
