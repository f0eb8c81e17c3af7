#include "os/spin.hpp"

#include <algorithm>
#include <chrono>

#include <sched.h>

#include "os/simulated_process.hpp"

namespace gpubridge::os {

namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

constexpr auto spin_time = 100us;
/// A yield that takes this long has lost the core to a busy thread.
constexpr auto long_yield = 500us;
/// What a spin that succeeds is taken to spare. The thread rests when it has lost more than that.
constexpr auto wake_time = 20us;
constexpr auto max_gain = 20ms;
/// A rest is up to this many times as long as the yield before it.
constexpr int max_rest_factor = 64;
constexpr auto max_rest = 500ms;
constexpr unsigned max_skips = 32;

struct spin_history {
  void note_long_yield(steady_clock::time_point now, steady_clock::duration took) {
    gain -= took;
    if (gain < 0s) {
      gain = 0s;
      rest_until = now + std::min<steady_clock::duration>(rest_factor * took, max_rest);
      rest_factor = std::min(4 * rest_factor, max_rest_factor);
    } else {
      rest_factor = 1;
    }
  }

  steady_clock::duration gain{};
  steady_clock::time_point rest_until;
  int rest_factor = 1;
  /// Grows with each spin that was in vain.
  unsigned skips = 0;
  unsigned skipped = 0;
};

} // namespace

bool spin_until(const std::function<bool()>& is_over) {
  thread_local spin_history past;
  if (simulated != nullptr || past.skipped++ < past.skips / 2) {
    return false;
  }
  past.skipped = 0;
  auto now = steady_clock::now();
  if (now < past.rest_until) {
    return false;
  }
  for (const auto end = now + spin_time; !is_over();) {
    if (now >= end) {
      past.skips = std::min((2 * past.skips) + 1, 2 * max_skips);
      return false;
    }
    ::sched_yield();
    const auto took = steady_clock::now() - now;
    now += took;
    if (took >= long_yield) {
      past.note_long_yield(now, took);
    }
  }
  past.gain = std::min<steady_clock::duration>(past.gain + wake_time, max_gain);
  past.skips = 0;
  return true;
}

} // namespace gpubridge::os
