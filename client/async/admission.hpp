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

/// `is_overfull` says whether an actor has used up its allowance too.
template <class HasRoom>
admission await_admission(std::condition_variable& room_made, std::unique_lock<std::mutex>& lock,
                          std::chrono::milliseconds patience, HasRoom has_room, bool is_overfull) {
  if (!net::may_block()) {
    return is_overfull ? admission::refused : admission::granted;
  }
  return net::wait_within(room_made, lock, patience, has_room) ? admission::granted
                                                               : admission::timed_out;
}

} // namespace gpubridge::client
