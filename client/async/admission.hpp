#pragma once

// What becomes of work that finds its queue full: a thread waits for room, and an actor, which may
// not wait, is allowed more before it is refused.

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "cluster/runtime/timers.hpp"

namespace gpubridge::client {

enum class admission : std::uint8_t { granted, timed_out, refused };

/// While this lives, its thread's waits for room can be cut short, as by Ctrl-C in an interpreter.
/// The thread then gets an actor's allowance, so the work that it was giving is not lost.
class interruptible {
public:
  static constexpr std::chrono::milliseconds interval{50};

  interruptible();
  interruptible(const interruptible&) = delete;
  interruptible& operator=(const interruptible&) = delete;
  virtual ~interruptible();

  /// This thread's innermost, or null.
  static interruptible* current();

  /// Asked before a wait and after each `interval` of it, with no lock held.
  virtual bool is_interrupted() = 0;

private:
  interruptible* outer_;
};

/// `is_overfull` says whether an actor has used up its allowance too.
template <class HasRoom>
admission await_admission(std::condition_variable& room_made, std::unique_lock<std::mutex>& lock,
                          std::chrono::milliseconds patience, HasRoom has_room, bool is_overfull) {
  const auto without_waiting = is_overfull ? admission::refused : admission::granted;
  if (!net::may_block()) {
    return without_waiting;
  }
  for (auto* const caller = interruptible::current();
       caller != nullptr && patience > interruptible::interval;
       patience -= interruptible::interval) {
    lock.unlock();
    const bool is_interrupted = caller->is_interrupted();
    lock.lock();
    if (is_interrupted) {
      return without_waiting;
    }
    if (net::wait_within(room_made, lock, interruptible::interval, has_room)) {
      return admission::granted;
    }
  }
  return net::wait_within(room_made, lock, patience, has_room) ? admission::granted
                                                               : admission::timed_out;
}

} // namespace gpubridge::client
