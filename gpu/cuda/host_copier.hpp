#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "gpu/cuda/context.hpp"

namespace gpubridge::gpu::cuda {

struct host_copy {
  bool writes_to(std::span<const std::byte> range) const {
    return std::less<const std::byte*>()(to, range.data() + range.size()) &&
           std::less<const std::byte*>()(range.data(), to + from.size());
  }

  std::span<const std::byte> from;
  std::byte* to = nullptr;
};

/// The threads that copy between callers' memory and staging slots. Filling one slot takes as long
/// as dozens of launches, and a page that is not resident takes far longer. One core copies at a
/// fraction of the bus's speed, so several share a slot. They start as they are needed.
class host_copier : public resource {
public:
  /// Up to this much of a slot is quicker to copy than to hand over.
  static constexpr std::size_t max_inline_bytes = std::size_t{128} << 10U;

  host_copier(context& gpu, std::function<void()> on_copied);
  ~host_copier() override { stop(); }

  /// The memory must stay until the future is ready, or the device is lost. Where copies write
  /// to the same place, the last one counts.
  std::future<void> start(std::vector<host_copy> copies);

  /// Ends what has been started, and then the threads.
  void stop();

private:
  struct job {
    std::atomic<std::size_t> shares_left = 0;
    std::promise<void> done;
  };

  /// What one thread does of a job.
  struct share {
    std::shared_ptr<job> whole;
    std::vector<host_copy> copies;
  };

  void run();

  context& gpu_;
  std::function<void()> on_copied_;
  const std::size_t max_threads_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<share> waiting_;
  /// Written under the lock, and polled without it.
  std::atomic<bool> has_work_ = false;
  bool is_stopping_ = false;
  std::vector<std::thread> threads_;
};

} // namespace gpubridge::gpu::cuda
