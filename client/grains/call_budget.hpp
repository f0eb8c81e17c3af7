#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <vector>

#include "client/queues/queue_flow.hpp"

namespace gpubridge::client {

/// Bounds the calls that have been made and have not ended. Safe to use from any thread.
class call_budget {
public:
  /// Past `full` a thread waits; one that may not is refused past `overfull`.
  call_budget(traffic full, traffic overfull) : full_(full), overfull_(overfull) {}

  result<void> take(std::uint64_t size_bytes, std::chrono::milliseconds patience);
  /// With no lock held, as it may call waiters.
  void give_back(std::uint64_t size_bytes);

  /// False if there is room now, and `ready` is dropped.
  bool await_room(const waiter& ready);

private:
  /// At half of `full_`, so that those who wait are not woken for each call.
  bool has_room() const;

  const traffic full_;
  const traffic overfull_;
  std::mutex mutex_;
  std::condition_variable room_made_;
  traffic taken_;
  std::vector<waiter> waiters_;
};

} // namespace gpubridge::client
