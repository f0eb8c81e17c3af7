#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include <gpubridge/device.hpp>

namespace gpubridge::actors {

/// Reads the small buffers of grains that are leaving one device, many grains' in each batch. A
/// queue for each would cost more than all the rest of its save. Safe to use from any thread.
class shared_reader : public std::enable_shared_from_this<shared_reader> {
public:
  struct read {
    any_buffer from;
    std::shared_ptr<bytes> to;
  };

  explicit shared_reader(device where) : device_(std::move(where)) {}

  /// No work in flight may write to them. It fails if any read of its batch does, whoever's.
  future<void> run(std::vector<read> reads);

private:
  using waiter = std::shared_ptr<detail::future_state<void>>;

  void start_batch(std::unique_lock<std::mutex>& lock);

  const device device_;
  std::mutex mutex_;
  std::vector<read> reads_;
  std::vector<waiter> waiters_;
  bool is_reading_ = false;
};

} // namespace gpubridge::actors
