#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <utility>

namespace gpubridge::client {

/// What a node that stops must know of its grains' calls and streams. Safe to use from any thread.
class work_tally {
public:
  struct losses {
    std::uint64_t count = 0;
    std::string first;
  };

  void begin_call() {
    ++open_calls_;
    ++begun_calls_;
  }
  /// After its answer has been given, as that may begin the next.
  void end_call() { --open_calls_; }
  std::uint64_t open_calls() const { return open_calls_; }
  std::uint64_t begun_calls() const { return begun_calls_; }

  /// A call or a stream was cut off. `what` names it and the cause.
  void note_loss(std::string what) {
    const std::scoped_lock lock(mutex_);
    if (losses_.count++ == 0) {
      losses_.first = std::move(what);
    }
  }

  /// Those since it was last called.
  losses take_losses() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(losses_, {});
  }

  /// As `messages::call_grain::is_finishing`.
  std::atomic<bool> is_finishing = false;
  /// The store has been stopped on purpose, and one-way calls wait for it however long that takes.
  std::atomic<bool> awaits_store = false;

private:
  std::atomic<std::uint64_t> begun_calls_ = 0;
  std::atomic<std::uint64_t> open_calls_ = 0;
  std::mutex mutex_;
  losses losses_;
};

} // namespace gpubridge::client
