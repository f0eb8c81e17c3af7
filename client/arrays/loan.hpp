#pragma once

#include <memory>
#include <span>
#include <vector>

#include <gpubridge/sharded.hpp>

#include "client/session/device_state.hpp"

namespace gpubridge::client {

/// Puts what some queues are given while this lasts in order with the work on some shards. A shard
/// that may have been half written fails for good.
class loan {
public:
  struct item {
    shard part;
    /// An index into the users.
    std::size_t user = 0;
    bool is_written = false;
  };

  loan(std::span<const queue> users, std::span<const item> items);
  loan(const loan&) = delete;
  loan& operator=(const loan&) = delete;
  ~loan();

  /// In the order of the items.
  std::vector<any_buffer> buffers;

private:
  std::vector<std::pair<std::shared_ptr<queue_state>, std::shared_ptr<event_state>>> ends_;
};

} // namespace gpubridge::client
