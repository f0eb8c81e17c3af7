#pragma once

// What the client knows of the work that several queues share. The nodes order that work among
// themselves. The client only sees to it that its futures settle in the same order, and that a
// failure which no node has heard of, such as a refusal or a lost connection, reaches all.

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <gpubridge/error.hpp>

namespace gpubridge::client {

using waiter = std::function<void(result<void>)>;

/// An outcome that any number of waiters may ask for, before or after it is known. Safe to use from
/// any thread.
class shared_outcome {
public:
  /// Only the first counts. The caller holds no lock.
  void reach(const result<void>& outcome);
  void when_reached(waiter done);
  /// Null until it is known.
  const result<void>* peek() const { return is_known_ ? &outcome_ : nullptr; }

private:
  std::mutex mutex_;
  result<void> outcome_;
  std::atomic<bool> is_known_ = false;
  std::vector<waiter> waiters_;
};

/// An exchange or a loop, which fails with any of its queues. If the owner of none of those looked,
/// its failure is logged once, after the last of them has gone.
class joint_work {
public:
  joint_work() = default;
  joint_work(const joint_work&) = delete;
  joint_work& operator=(const joint_work&) = delete;
  ~joint_work();

  /// When it returns, the helpers' nodes have been told.
  void call_off(const error& cause);

  /// `warning` is empty if that queue's failure needs none.
  void note(std::string warning);

  /// Reached only by a failure.
  shared_outcome failure;
  /// Each cancels a queue that no user has. They are all added before any step is queued.
  std::vector<waiter> helpers;

private:
  std::mutex mutex_;
  std::optional<std::string> warning_;
};

} // namespace gpubridge::client
