#include "os/work_timer.hpp"

#include <algorithm>
#include <ctime>

namespace gpubridge::os {

namespace {

using namespace std::chrono_literals;

constexpr auto resolution = 1ms;

std::chrono::nanoseconds thread_time() {
  timespec used{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

std::chrono::nanoseconds recent_thread_time(std::chrono::steady_clock::time_point now) {
  thread_local std::chrono::steady_clock::time_point read_at;
  thread_local std::chrono::nanoseconds reading;
  if (std::chrono::abs(now - read_at) > resolution) {
    read_at = now;
    reading = thread_time();
  }
  return reading;
}

} // namespace

work_timer::work_timer(std::chrono::steady_clock::time_point now)
    : began_(now), used_before_(recent_thread_time(now)) {}

std::chrono::nanoseconds work_timer::elapsed(std::chrono::steady_clock::time_point now) const {
  const std::chrono::nanoseconds passed = now - began_;
  return passed > resolution ? std::min(passed, thread_time() - used_before_) : passed;
}

} // namespace gpubridge::os
