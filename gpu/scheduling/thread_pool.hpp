#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include <pthread.h>

#include "gpu/device.hpp"

namespace gpubridge::gpu {

/// Threads that can run kernels, started as they are needed. All but one end after `idle_time`
/// without work, and give back what their stacks held. Any thread may use it.
class thread_pool : public resource {
public:
  thread_pool(std::size_t max_threads, const char* name,
              std::chrono::milliseconds idle_time = std::chrono::seconds(5))
      : max_threads_(max_threads), name_(name), idle_time_(idle_time) {}
  ~thread_pool() override { finish(); }

  /// Fails only if the pool has no thread and cannot start one.
  result<void> post(std::function<void()> work);

  /// Runs `work` on the calling thread and on up to `helpers` of the pool's, and returns when all
  /// that began it have ended. It does not wait for busy threads to begin.
  void share(std::size_t helpers, const std::function<void()>& work);

  /// Runs what was posted, and what that posts, and ends the threads.
  void finish();

private:
  struct task {
    std::function<void()> work;
    /// For shared work, the number of threads that are in it.
    std::size_t* running = nullptr;
  };

  /// Has a thread come, and starts one unless `wanted` are free. Gives the system's error number.
  int summon(std::size_t wanted);
  void serve();
  /// False if this thread is not needed any more.
  bool await_task(std::unique_lock<std::mutex>& lock);
  void retire(std::unique_lock<std::mutex>& lock);

  const std::size_t max_threads_;
  const char* const name_;
  const std::chrono::milliseconds idle_time_;
  std::mutex mutex_;
  std::condition_variable queued_;
  std::condition_variable helper_left_;
  std::list<task> tasks_;
  std::vector<pthread_t> threads_;
  /// The last to retire, which has joined the one before it.
  std::optional<pthread_t> retired_;
  std::size_t busy_ = 0;
  /// Threads that need no waking, as they watch `posts_`.
  std::size_t spinning_ = 0;
  std::atomic<std::uint64_t> posts_ = 0;
  /// A thread is on its way, and will summon the next if tasks are left. So a burst of short tasks
  /// does not wake a thread for each.
  bool is_summoned_ = false;
  bool finishing_ = false;
};

} // namespace gpubridge::gpu
