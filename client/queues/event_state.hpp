#pragma once

#include <memory>

#include "client/session/device_state.hpp"

namespace gpubridge::client {

/// An event on one device, and what the client has heard of it. Its node drops it when this is
/// destroyed.
class event_state : public shared_outcome, public std::enable_shared_from_this<event_state> {
public:
  explicit event_state(std::shared_ptr<device_state> where) : device(std::move(where)) {}
  event_state(const event_state&) = delete;
  event_state& operator=(const event_state&) = delete;
  ~event_state();

  /// One on `where` that is reached when `point` is, which is of another cluster. No link joins
  /// those nodes, so the client tells this one.
  static std::shared_ptr<event_state> mirror(const std::shared_ptr<event_state>& point,
                                             std::shared_ptr<device_state> where);

  /// For a command that names it.
  messages::event_id mention() {
    is_on_node_ = true;
    return id_;
  }

  /// Has it stand for the commands of `flow` so far. The caller has the lock of that queue, which
  /// is on its device.
  void follow(const std::shared_ptr<queue_flow>& flow);

  /// Reaches it, and tells its node.
  void settle(const result<void>& outcome);

  const std::shared_ptr<device_state> device;
  // These are set before it has a handle.
  std::weak_ptr<queue_flow> source;
  /// For a timestamp, the device's clock once it is reached; otherwise null.
  std::shared_ptr<const std::int64_t> time_ns;

private:
  const messages::event_id id_ = device->node->new_token();
  std::atomic<bool> is_on_node_ = false;
};

/// Of any two clients.
bool are_in_one_cluster(const device_state& one, const device_state& other);

/// The point after the commands of `queue` so far.
std::shared_ptr<event_state> barrier_in(const queue_state& queue);

/// A step that has `queue` wait for `point`, to be pushed before long.
queued_step step_to_await(const queue_state& queue, const std::shared_ptr<event_state>& point,
                          messages::wait_rule rule = messages::wait_rule::any_failure);

} // namespace gpubridge::client
