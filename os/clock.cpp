#include "os/clock.hpp"

#include <ctime>

#include "os/simulated_process.hpp"

namespace gpubridge::os {

namespace {

using namespace std::chrono;

constexpr sys_days simulated_boot = 2030y / January / 1;

} // namespace

steady_clock::time_point now() {
  return simulated != nullptr ? simulated->now() : steady_clock::now();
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
