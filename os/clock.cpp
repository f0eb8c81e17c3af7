#include "os/clock.hpp"

#include <ctime>

#include "os/simulated_process.hpp"

namespace gpubridge::os {

namespace {

using namespace std::chrono;

/// An hour before a simulation starts.
constexpr auto simulated_boot = sys_days(2030y / January / 1) - 1h;

} // namespace

steady_clock::time_point now() {
  return simulated != nullptr ? simulated->read_clock() : steady_clock::now();
}

nanoseconds time_since_boot() {
  if (simulated != nullptr) {
    return simulated->now().time_since_epoch();
  }
  timespec time{};
  ::clock_gettime(CLOCK_BOOTTIME, &time);
  return seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
}

system_clock::time_point wall_time() {
  return simulated != nullptr ? simulated_boot + time_since_boot() : system_clock::now();
}

} // namespace gpubridge::os
