#pragma once

#include <atomic>
#include <mutex>
#include <shared_mutex>

#include "gpu/device.hpp"

namespace gpubridge::gpu {

/// Why a device can do no more work.
struct loss {
  /// Always `errc::device_lost`.
  error cause;
  bool by_kernel_fault = false;
};

/// A device that a driver runs, and whether it is lost. Any thread may use it.
class driver_context : public resource {
public:
  /// `on_loss` runs once, on the thread that first calls `lose`.
  explicit driver_context(std::function<void(const loss&)> on_loss)
      : on_loss_(std::move(on_loss)) {}

  const device_info& info() const { return info_; }

  /// Returns the first cause of the loss, which need not be this one.
  error lose(std::string_view reason, bool by_kernel_fault = false);

  bool lost() const { return lost_; }
  /// The device must be lost.
  const error& cause_of_loss() const { return loss_.cause; }

  /// Copies to or from a caller's memory, unless the device is lost: by then the caller may have
  /// been told that its operation is over, and have taken the memory back.
  void copy_unless_lost(std::byte* to, std::span<const std::byte> from);

protected:
  device_info info_;

private:
  std::function<void(const loss&)> on_loss_;
  std::mutex loss_mutex_;
  loss loss_;
  std::atomic<bool> lost_ = false;
  /// Shared by the copies in progress, which end before a loss is reported.
  std::shared_mutex copy_mutex_;
};

inline constexpr std::chrono::seconds teardown_patience{5};

/// Destroys `parts`, which hold `driver`, on a thread of their own, and gives up waiting for that
/// if one of their threads is stuck in the driver.
void tear_down(std::unique_ptr<resource> parts, const driver_context& driver,
               std::chrono::seconds patience = teardown_patience);

} // namespace gpubridge::gpu
