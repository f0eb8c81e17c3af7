#pragma once

// The time, which is virtual on a simulated thread.

#include <chrono>

namespace gpubridge::os {

std::chrono::steady_clock::time_point now();

/// A steady time that also counts while the machine is suspended.
std::chrono::nanoseconds time_since_boot();

std::chrono::system_clock::time_point wall_time();

} // namespace gpubridge::os
