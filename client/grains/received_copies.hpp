#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include <gpubridge/buffer.hpp>

namespace gpubridge::client {

class event_state;
class queue_flow;
class queue_state;

/// Limits the buffers that one grain has received and dropped, but that its queued commands still
/// hold. A method need not wait for its kernels, so its callers' credit does not limit those. Safe
/// to use from any thread.
class received_copies : public std::enable_shared_from_this<received_copies> {
public:
  /// Has `helper`, which is to make the next copy, wait until old ones have been freed.
  void make_room(const queue_state& helper);
  /// The same buffer, which is counted once its last handle has gone.
  any_buffer watched(const any_buffer& copy);

private:
  std::mutex mutex_;
  /// Of the copies that were dropped since `older_` was set.
  std::uint64_t dropped_bytes_ = 0;
  std::vector<std::weak_ptr<queue_flow>> users_;
  /// The copies that were dropped before those are free once these are reached.
  std::vector<std::shared_ptr<event_state>> older_;
};

} // namespace gpubridge::client
