#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <thread>

namespace gpubridge::os {

/// As `std::thread`, but one that a simulated thread starts is simulated too.
class thread {
public:
  thread() = default;
  explicit thread(std::function<void()> body);

  bool joinable() const { return native_.joinable(); }
  bool is_current() const { return native_.get_id() == std::this_thread::get_id(); }
  void join();
  void detach() { native_.detach(); }

private:
  /// Null unless it is simulated.
  std::shared_ptr<bool> has_ended_;
  std::thread native_;
};

void sleep_for(std::chrono::nanoseconds span);

} // namespace gpubridge::os
