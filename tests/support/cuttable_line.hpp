#pragma once

#include <atomic>
#include <string>
#include <thread>

#include "cluster/transport/sockets.hpp"

namespace gpubridge::test {

/// A loopback address that leads to another, like a network that can be partitioned.
class cuttable_line {
public:
  explicit cuttable_line(std::string target);

  const std::string& address() const { return listener_.address; }

  /// Until `mend`, nothing passes and nothing is closed. What was sent arrives then.
  void cut() { is_cut_ = true; }
  void mend() { is_cut_ = false; }

private:
  void carry(const std::stop_token& stop) const;

  const std::string target_;
  const net::listener listener_;
  std::atomic<bool> is_cut_ = false;
  std::jthread thread_;
};

} // namespace gpubridge::test
