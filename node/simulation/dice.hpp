#pragma once

#include <chrono>
#include <cstdint>
#include <random>

namespace gpubridge::testing {

/// All of a simulation's chance. The standard fixes the engine's output but not that of its
/// distributions, so none is used.
class dice {
public:
  explicit dice(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t bits() { return engine_(); }
  std::uint64_t below(std::uint64_t bound) { return engine_() % bound; }
  bool one_in(std::uint64_t odds) { return below(odds) == 0; }

  /// From `least` to `least` times two to the `doublings`, with each doubling as likely as another.
  std::chrono::nanoseconds spread(std::chrono::nanoseconds least, unsigned doublings) {
    const auto floor = least * (std::int64_t{1} << below(doublings));
    return floor + std::chrono::nanoseconds(below(floor.count()));
  }

  /// How long a thread takes to wake: mostly microseconds, and now and then up to 16 ms.
  std::chrono::nanoseconds wake_up() {
    return spread(std::chrono::microseconds(1), one_in(32) ? 14 : 5);
  }

  /// How many of `waiting` tasks or messages one turn takes.
  std::size_t share_of(std::size_t waiting) { return one_in(2) ? 1 : 1 + below(waiting); }

private:
  std::mt19937_64 engine_;
};

} // namespace gpubridge::testing
