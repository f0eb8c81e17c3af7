#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include <gpubridge/error.hpp>

namespace gpubridge::net {

/// Counts a listener's connections, so that no flood of them takes the process's descriptors or
/// fills its log. A connection is a stranger until it has shown its certificate, if TLS is on, and
/// the preface; then it is a guest. For one thread.
class connection_limiter {
public:
  struct capacity {
    std::size_t strangers;
    std::size_t guests;
  };

  /// What this process's limit on open files allows.
  static capacity affordable();

  struct permit {
    std::string host;
    std::uint64_t number = 0;
  };

  explicit connection_limiter(capacity limit) : limit_(limit) {}

  /// If there are too many strangers, it turns away the oldest of the host that has the most. So a
  /// flood pushes out its own.
  permit enter(std::string host, std::function<void()> turn_away);

  /// Makes a stranger a guest, or says why not.
  result<void> admit(const permit& stranger);

  /// Once for each permit.
  void leave(const permit& given, bool was_admitted);

  /// What to log of a refusal; empty if there have been too many lately.
  std::string report(const std::string& refusal, std::chrono::steady_clock::time_point now);

private:
  bool remove_stranger(const permit& given);

  const capacity limit_;
  std::map<std::string, std::map<std::uint64_t, std::function<void()>>> strangers_;
  std::size_t stranger_count_ = 0;
  std::size_t guest_count_ = 0;
  std::uint64_t last_number_ = 0;

  std::chrono::steady_clock::time_point period_end_;
  unsigned reported_ = 0;
  std::uint64_t unreported_ = 0;
};

} // namespace gpubridge::net
