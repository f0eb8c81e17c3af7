#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>

#include "actors/grains/call_times.hpp"
#include "actors/grains/factory_memo.hpp"

namespace gpubridge::actors {

/// What the activations of one grain type on one node share. Safe to use from any thread.
struct type_tally {
  std::atomic<std::uint64_t> calls = 0;
  std::atomic<std::uint64_t> failed_calls = 0;
  std::atomic<std::uint64_t> saves = 0;
  std::atomic<std::uint64_t> failed_saves = 0;
  /// A bit for each method that has run without a failure.
  std::atomic<std::uint64_t> proven_methods = 0;
  std::atomic<bool> uses_device = false;
  /// The device has refused a command, so until then all fields are copied before each turn.
  std::atomic<std::chrono::steady_clock::time_point> wary_until{};
  factory_memo factory;
  /// By the index of the method. It is sized before the first activation.
  std::deque<call_times> times;
};

} // namespace gpubridge::actors
