#pragma once

// The seam for a simulated cluster. The clock, randomness, waits, threads, timers and stored files
// of a node or a client ask here first, and ask the system only on a thread that is not simulated.

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

namespace gpubridge::os {

class disk;
struct log_memory;

/// What a simulation gives one of its processes in place of the system.
class simulated_process {
public:
  using time_point = std::chrono::steady_clock::time_point;

  simulated_process() = default;
  simulated_process(const simulated_process&) = delete;
  simulated_process& operator=(const simulated_process&) = delete;
  virtual ~simulated_process() = default;

  virtual time_point now() const = 0;
  /// The same, but an actor's reading takes a moment, so that one that stays busy sees time pass.
  virtual time_point read_clock() = 0;
  virtual std::chrono::nanoseconds time_paused() const = 0;
  virtual std::uint64_t random_bits() = 0;
  virtual std::uint64_t next_id() = 0;

  /// The ids of its timers have this bit, and no others do.
  static constexpr std::uint64_t timer_bit = std::uint64_t{1} << 63U;
  virtual std::uint64_t start_timer(std::chrono::milliseconds delay, std::function<void()> action,
                                    bool skips_pauses) = 0;
  virtual void cancel_timer(std::uint64_t timer) = 0;

  /// False within a timer's action or an actor's task.
  virtual bool may_block() const = 0;
  /// Lets the simulation run until `is_over()` or the deadline. It may return earlier, and the
  /// thread is no longer simulated afterwards if the simulation has ended.
  virtual void block(const std::function<bool()>& is_over, time_point deadline) = 0;
  /// What a new thread runs, so that `body` takes its turns in this process.
  virtual std::function<void()> as_thread(std::function<void()> body) = 0;

  virtual disk& files() = 0;

  /// What the log calls it; empty once it has been killed, when it logs nothing.
  virtual std::string name() const = 0;
  virtual log_memory& remembered_log() = 0;
};

/// The process that this thread works for just now; null outside a simulation.
extern constinit thread_local simulated_process* simulated;

} // namespace gpubridge::os
