#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "cluster/transport/link.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors {

/// The traces that a node is recording. Each holds its own client's work, and what the node does on
/// behalf of any client. Safe to use from any thread.
class trace_collector {
public:
  /// The clock that spans are given in.
  static std::chrono::nanoseconds now() { return os::now().time_since_epoch(); }

  // The requests of messages/observation.hpp.
  result<messages::trace_clock> start(const net::link& client, std::uint64_t id);
  result<messages::trace_part> finish(const net::link& client, std::uint64_t id);
  void on_closed(const net::link& client);

  /// Whether any trace wants the work of `client`, or with null, the node's own. While there are no
  /// traces, asking costs one load.
  bool follows(const net::link* client) const { return count_ != 0 && has_follower(client); }

  /// A span that ends now.
  void add(const net::link* client, messages::trace_span span);

  /// Spans by a device's own clock, the last of which has just ended.
  void add_from_device(const net::link& client, const std::string& device,
                       std::span<const messages::trace_span> spans);

private:
  struct timeline {
    std::vector<messages::trace_span> spans;
    /// Turns its times into those of `now`. News of an end always comes late, so the least that was
    /// seen is the best.
    std::chrono::nanoseconds offset = std::chrono::nanoseconds::max();
  };

  struct recording {
    std::chrono::nanoseconds started_at = now();
    /// By the device whose clock they go by, or by the empty name for the host's.
    std::map<std::string, timeline> timelines;
    std::uint64_t size_bytes = 0;
    std::uint64_t dropped_spans = 0;
  };

  bool has_follower(const net::link* client) const;
  void record(const net::link* client, const std::string& clock, std::chrono::nanoseconds offset,
              std::span<const messages::trace_span> spans);

  mutable std::mutex mutex_;
  std::map<std::pair<const net::link*, std::uint64_t>, recording> recordings_;
  std::atomic<std::size_t> count_ = 0;
};

} // namespace gpubridge::actors
