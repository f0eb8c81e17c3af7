#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

namespace gpubridge::actors {

/// How busy a grain or a device has been in the last whole window. Safe to use from any thread,
/// though what is added just as a window begins may be lost.
class load_meter {
public:
  using time_point = std::chrono::steady_clock::time_point;

  static constexpr std::chrono::seconds window{3};

  /// Whatever is added here is added to `whole` too.
  explicit load_meter(load_meter* whole = nullptr) : whole_(whole) {}

  void add(time_point now, std::chrono::nanoseconds busy, std::uint32_t calls = 0);

  /// In seconds a second.
  double load(time_point now) const;
  /// In proportion to its load over the last minute or so, which says more of one that is seldom
  /// called.
  double usual_load(time_point now) const;
  double calls_per_second(time_point now) const;

private:
  struct counts {
    std::atomic<std::uint32_t> window = 0;
    std::atomic<std::uint32_t> calls = 0;
    std::atomic<std::int64_t> busy_ns = 0;
  };

  const counts* last_whole(time_point now) const;

  load_meter* const whole_;
  std::array<counts, 2> windows_;
  /// The sum of the windows that have been reused, each faded until `faded_to_`.
  std::atomic<float> earlier_ns_ = 0;
  std::atomic<std::uint32_t> faded_to_ = 0;
};

/// Shares a device's time equally among the queues that have work there. Safe to use from any
/// thread.
class device_time : public std::enable_shared_from_this<device_time> {
public:
  /// For `hosting::watch_work`: adds one queue's share to `meter`.
  std::function<void(bool)> watcher_for(std::shared_ptr<load_meter> meter);

  /// Of all the device's grains.
  load_meter total;

private:
  /// The share that a queue would have had if it had always been busy.
  std::chrono::nanoseconds note_change(load_meter::time_point now, bool is_busy);

  std::mutex mutex_;
  load_meter::time_point changed_at_;
  std::chrono::nanoseconds share_{};
  std::int64_t busy_queues_ = 0;
};

} // namespace gpubridge::actors
