#pragma once

#include <chrono>

namespace gpubridge::os {

/// Times a piece of work on one thread, without most of the time for which that was not running.
/// Only work that takes long pays for asking the kernel.
class work_timer {
public:
  explicit work_timer(std::chrono::steady_clock::time_point now);

  std::chrono::nanoseconds elapsed(std::chrono::steady_clock::time_point now) const;

private:
  std::chrono::steady_clock::time_point began_;
  /// The thread's processor time, at most a millisecond before that.
  std::chrono::nanoseconds used_before_;
};

} // namespace gpubridge::os
