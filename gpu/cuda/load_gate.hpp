#pragma once

// When launches make way for a load.
//
// A load waits until no kernel runs, and the driver serves nobody meanwhile. So it is admitted only
// when no launch is in flight. Streams that overlap may never leave such a moment, and then one is
// made, in rounds:
//
// 1. Nothing is held back until the launches that were in flight at the round's start have ended.
//    Behind a long or endless kernel, only the load waits.
// 2. New launches are held back, for twice as long as that took. Short ones still pass while a
//    long one is running, as they would only wait for it.
// 3. If that was not enough, the next round starts, and may hold launches for twice as long again.

#include <chrono>
#include <optional>

#include "gpu/scheduling/lookahead.hpp"

namespace gpubridge::gpu::cuda {

enum class admitted_launches : std::uint8_t { all, short_ones, none };

/// One is made for each wait of a load.
class load_gate {
public:
  using time_point = std::chrono::steady_clock::time_point;

  explicit load_gate(time_point now) : round_start_(now) {}

  /// `busy_since` is when the oldest launch in flight began.
  admitted_launches admits(time_point now, time_point busy_since) {
    if (!hold_end_) {
      if (busy_since <= round_start_) {
        return admitted_launches::all;
      }
      hold_time_ = 2 * std::max(hold_time_, now - round_start_);
      hold_end_ = now + hold_time_;
    }
    if (now >= *hold_end_) {
      round_start_ = now;
      hold_end_.reset();
      return admitted_launches::all;
    }
    return now - busy_since > 2 * lookahead_time ? admitted_launches::short_ones
                                                 : admitted_launches::none;
  }

private:
  time_point round_start_;
  std::optional<time_point> hold_end_;
  std::chrono::nanoseconds hold_time_ = lookahead_time;
};

} // namespace gpubridge::gpu::cuda
