#pragma once

#include <chrono>
#include <string>

namespace gpubridge::node {

/// Tells systemd how the node fares, as sd_notify(3) does. Without NOTIFY_SOCKET it does nothing.
/// Safe to use from any thread, and never blocks.
class service_manager {
public:
  service_manager();

  void tell_ready() const;
  /// The process will have ended within `time`, unless it says this again.
  void tell_stopping(std::chrono::milliseconds time) const;

private:
  void send(const std::string& message) const;

  std::string socket_name_;
};

} // namespace gpubridge::node
