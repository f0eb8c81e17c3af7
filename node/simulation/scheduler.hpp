#pragma once

// Runs a simulation's processes, one step at a time.
//
// Each process has a queue of events by virtual time: timers, the turns of its actors, the arrival
// of messages, and the waking of its threads. The scheduler has a thread of its own, on which it
// runs the earliest event of all. Code that blocks, such as the test or a node's start, runs on
// real threads, but only while the scheduler waits for it. So one thread runs at any moment, and
// the order of everything follows from the seed.
//
// A thread that waits leaves a condition, which is looked at again after each step of its process.
//
// A killed process cannot just vanish, since its memory must be freed. It is cut off from its links
// and its disk, and then shuts down on a clock of its own, while that of the others stands still.

#include <chrono>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include <sched.h>

#include "node/simulation/dice.hpp"
#include "node/simulation/turn_signal.hpp"

namespace gpubridge::testing {

class process;

class scheduler {
public:
  using time_point = std::chrono::steady_clock::time_point;

  /// Not 0, which some code takes for "never".
  static constexpr time_point start_time{std::chrono::hours(1)};

  scheduler(std::uint64_t chosen_seed, std::chrono::milliseconds longest_wait);

  /// From now on this thread is the first of `application`, whose threads may wait for anything.
  void begin(std::shared_ptr<process> application);
  /// On that same thread. Threads that still wait go on in real time.
  void end();
  bool has_ended() const { return has_ended_; }

  void add(std::shared_ptr<process> started) { processes_.push_back(std::move(started)); }

  time_point now() const { return now_; }
  void spend(std::chrono::nanoseconds span) { now_ += span; }
  bool is_running_events() const { return is_running_events_; }
  std::uint64_t next_id() { return ++last_id_; }

  /// Within an event: lets a thread run until it blocks or ends, and calls `take_over`.
  void hand_over(turn_signal& thread);
  void take_over() { own_turn_.give(); }

  /// Prints the seed and ends the program.
  [[noreturn]] void give_up(const std::string& reason) const;
  /// The sentence that says how to repeat this run.
  std::string advice() const;

  const std::uint64_t seed;
  const std::chrono::milliseconds hang_time;
  dice chance;

private:
  void run();
  process& next_to_run();

  std::shared_ptr<process> application_;
  std::vector<std::shared_ptr<process>> processes_;
  time_point now_ = start_time;
  std::uint64_t last_id_ = 0;
  bool is_running_events_ = false;
  bool has_ended_ = false;
  /// Those that the first thread had before.
  cpu_set_t processors_{};
  turn_signal own_turn_;
  std::thread thread_;
};

} // namespace gpubridge::testing
