#pragma once

#include <chrono>

#include <gpubridge/error.hpp>

#include "os/files.hpp"
#include "os/unique_fd.hpp"

namespace gpubridge::node {

/// Stands for no deadline, in a wait that a `stop_flag` ends.
inline constexpr auto until_stopped = std::chrono::milliseconds::max();

/// A flag that is set once and stays set. Unlike a condition variable, it can be set from a
/// signal handler and waited for together with sockets.
class stop_flag {
public:
  static result<stop_flag> make();

  void set() const;

  /// Whether it is set, at the latest after `patience`.
  bool wait(std::chrono::milliseconds patience = until_stopped) const {
    return os::wait_readable({descriptor()}, patience).has_value();
  }

  bool is_set() const { return wait({}); }

  int descriptor() const { return event_.get(); }

private:
  explicit stop_flag(os::unique_fd event) : event_(std::move(event)) {}

  os::unique_fd event_;
};

} // namespace gpubridge::node
