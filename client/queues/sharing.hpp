#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include <gpubridge/buffer.hpp>
#include <gpubridge/shared_buffer.hpp>

#include "client/session/device_state.hpp"

namespace gpubridge::client {

/// A request that takes a command's place in a queue, and writes to the last of its buffers. It
/// goes to that buffer's node, with a claim on each, once the commands before it are done. Safe to
/// use from any thread.
class node_step : public std::enable_shared_from_this<node_step> {
public:
  using request_maker = std::function<messages::request_body(std::span<const shared_buffer>)>;
  /// Gives the step's outcome from the node's reply.
  using reply_reader = std::function<result<void>(messages::reply_body)>;

  /// Without `read`, the reply is `messages::done`.
  node_step(const std::vector<any_buffer>& buffers, const request_maker& make,
            reply_reader read = {});

  /// `on_failure` hears if the queue fails before the step has succeeded, or started.
  void enqueue(const queue_state& queue, waiter on_failure = {},
               std::shared_ptr<joint_failure> joint = {});
  /// Has it fail with `cause`, unless it has ended. It ends when its node writes no more.
  void stop(const error& cause);

private:
  enum class phase : std::uint8_t { waiting, running, ended };

  remote_resource& target() const { return *memories_.back(); }
  void start(const waiter& finish);
  void end(const waiter& finish, result<void> outcome);
  void call_back(messages::request_id request) const;

  std::vector<std::shared_ptr<remote_resource>> memories_;
  std::vector<shared_buffer> claims_;
  messages::request_body request_;
  const reply_reader read_;

  std::mutex mutex_;
  phase phase_ = phase::waiting;
  messages::request_id request_id_ = 0;
  std::optional<error> stopped_by_;
  bool has_fence_ = false;
};

/// A copy in `queue`'s order of which one end, or both, is on another device. The destination's
/// node fetches the data itself.
void copy_between_devices(const queue_state& queue, const any_buffer& from, const any_buffer& to);

} // namespace gpubridge::client
