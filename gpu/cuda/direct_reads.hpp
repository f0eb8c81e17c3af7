#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "gpu/cuda/context.hpp"
#include "gpu/scheduling/job_thread.hpp"

namespace gpubridge::gpu::cuda {

/// The copies by which the device writes into callers' memory. A device that is given up goes on
/// with them, so they have to end before their callers hear of the loss.
class direct_reads : public resource {
public:
  explicit direct_reads(context& gpu) : gpu_(gpu) {}
  ~direct_reads() override;

  /// Enqueues a copy to pinned memory, unless the device is lost. For the engine's thread.
  result<void> start(CUstream stream, std::span<std::byte> to, CUdeviceptr from,
                     const std::shared_ptr<void>& owner);

  /// Waits for the copies in flight, but not for long. Past that, their owners are kept for good.
  void await_after_loss();

private:
  struct copy {
    CUevent end = nullptr;
    std::weak_ptr<void> owner;
    /// Until then, `end` says nothing.
    std::atomic<bool> is_issued = false;
  };

  result<void> stock_spare();
  bool has_ended(const copy& each) const;

  context& gpu_;
  /// Held to change `in_flight_`, which is not done once the device is lost.
  std::mutex mutex_;
  std::list<copy> in_flight_;
  std::list<copy> spare_;
  /// The thread that loses the device may be an application's, and must not get stuck in the
  /// driver.
  std::optional<job_thread> waiter_;
};

} // namespace gpubridge::gpu::cuda
