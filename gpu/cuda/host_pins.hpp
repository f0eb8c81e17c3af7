#pragma once

// Pins the ranges of `os/host_range.hpp` that a device's transfers touch.
//
// A range is pinned at its first transfer, on a thread of its own, and stays so while it is used.
// The driver pins memory once for all GPUs, so the devices of a process share each registration and
// the last one ends it. That may wait for the device, and is put off until no kernel runs. A lost
// device keeps its ranges for good.

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "gpu/cuda/context.hpp"
#include "gpu/scheduling/job_thread.hpp"
#include "os/host_range.hpp"

namespace gpubridge::gpu::cuda {

/// Any thread may use it. It is destroyed with the context current, and nothing in flight.
class host_pins : public resource {
public:
  /// As `engine::put_off`.
  using postponer = std::function<void(std::function<void()>)>;

  struct verdict {
    bool is_pinned = false;
    /// Empty for memory that is not listed, or is being pinned.
    std::string refusal;
  };

  /// Of the memory of other processes, with what waits to be unpinned.
  static constexpr std::size_t max_foreign_bytes = std::size_t{256} << 20U;
  /// Nothing more is pinned while so much waits to be unpinned.
  static constexpr std::size_t max_unused_bytes = std::size_t{1} << 30U;

  host_pins(context& gpu, postponer put_off);
  ~host_pins() override;

  /// Never waits, and starts to pin what can be. Memory stays pinned while its range is used.
  verdict ask(std::span<const std::byte> part);

  /// Nothing is pinned or put off after this.
  void stop();

private:
  enum class state : std::uint8_t { changing, pinned, refused };

  struct pin {
    std::shared_ptr<os::host_range> range;
    state now = state::changing;
    std::string refusal{};
    std::chrono::steady_clock::time_point retry_time{};
  };

  /// With the lock held. Empty if the range may be pinned.
  std::string objection_to(const os::host_range& range) const;
  void on_unused(const os::host_range& range);
  void unpin_unused();

  // On the pinning thread.
  void pin_now(const os::host_range& range);
  result<void> pin_pattern();
  result<void> prove();
  result<bool> survives_round_trip(std::span<std::byte> host);

  context& gpu_;
  postponer put_off_;

  // The pinning thread's own.
  /// It is kept, since unpinning it could wait for the process's other GPUs.
  std::shared_ptr<os::host_range> pattern_;
  /// Empty until the pattern has gone there and back.
  std::optional<bool> is_sound_;

  std::mutex mutex_;
  std::map<const os::host_range*, pin> pins_;
  bool is_unpinning_due_ = false;
  bool is_stopped_ = false;
  /// Starts when it is first needed.
  std::optional<job_thread> thread_;

  std::optional<os::range_watcher> watcher_;
};

} // namespace gpubridge::gpu::cuda
