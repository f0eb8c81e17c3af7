#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "client/async/promise.hpp"
#include "client/queues/queue_flow.hpp"
#include "cluster/transport/channel.hpp"

namespace gpubridge::client {

class queue_state;

/// A client's session with one run of one node: its requests, and the flow of its queues there.
/// Safe to use from any thread.
class connection final : public net::link_handler, public std::enable_shared_from_this<connection> {
public:
  /// Hears each member list that the node pushes, and nothing when the connection has closed.
  using member_listener = std::function<void(std::optional<messages::member_list>)>;

  static std::shared_ptr<connection> open(std::shared_ptr<net::link> wire,
                                          std::uint64_t incarnation,
                                          std::chrono::milliseconds timeout);

  /// One on which everything fails with `cause`.
  static std::shared_ptr<connection> failed(error cause);

  explicit connection(std::chrono::milliseconds timeout) : timeout_(timeout) {}

  void follow_members(member_listener listener);

  std::chrono::milliseconds timeout() const { return timeout_; }
  net::link& wire() const { return channel_->wire(); }
  /// Keeps the link alive, but not this.
  std::shared_ptr<net::link> shared_wire() const { return {channel_, &wire()}; }
  bool is_closed() const { return channel_->is_closed(); }
  std::optional<error> closed_by();
  /// Whether the node has sent `messages::grains_closed`.
  bool has_closed_grains() const { return has_closed_grains_; }

  /// The reply, whatever its kind; an `error` or a lost connection fails the future.
  future<messages::reply_body> ask(messages::request_body body);
  /// The same for a command, which `make` builds around the request's id.
  future<messages::reply_body>
  ask_device(std::uint32_t device,
             const std::function<messages::command(messages::request_id)>& make);

  /// As in `net::channel`.
  messages::request_id try_request(messages::request_body body, net::channel::reply_handler handler,
                                   net::urgency when) {
    return channel_->try_request(std::move(body), std::move(handler), when);
  }

  template <class Reply>
  future<Reply> ask_for(messages::request_body body) {
    return ask(std::move(body)).transform(net::reply_as<Reply>);
  }

  /// Runs `change(flow)` under the connection's lock, sends what can go, and then tells the
  /// waiters whose turn has come.
  template <class Change>
  void update(const std::shared_ptr<queue_flow>& flow, Change change) {
    std::unique_lock lock(mutex_);
    change(*flow);
    pump(flow);
    notify(lock);
  }

  /// Like `update` for new work, but first waits for room, where this thread may wait.
  template <class Change>
  void append(const std::shared_ptr<queue_flow>& flow, bool holds_data, Change change) {
    std::unique_lock lock(mutex_);
    if (!flow->has_room_for(holds_data)) {
      await_room(*flow, holds_data, lock);
    }
    change(*flow);
    pump(flow);
    notify(lock);
  }

  /// A number that nobody else draws or can guess. Never 0.
  std::uint64_t new_token() { return ++last_token_; }

  /// The users' queues on `device` that have work outstanding.
  std::vector<std::shared_ptr<queue_flow>> busy_queues(std::uint32_t device);

  void on_message(messages::message incoming) override;
  void on_closed(const error& cause) override;

private:
  friend void change_together(std::span<const queue_state> queues,
                              const std::function<void()>& change);

  future<messages::reply_body>
  track(const std::function<messages::request_id(net::channel::reply_handler)>& send);
  void await_room(queue_flow& flow, bool holds_data, std::unique_lock<std::mutex>& lock);
  void pump(const std::shared_ptr<queue_flow>& flow);
  void pump_starved();
  void notify(std::unique_lock<std::mutex>& lock);

  const std::chrono::milliseconds timeout_;
  std::shared_ptr<net::channel> channel_;
  std::atomic<bool> has_closed_grains_ = false;
  std::atomic<std::uint64_t> last_token_ = os::random_number(1, UINT64_MAX / 2);

  std::mutex mutex_;
  std::condition_variable progress_;
  member_listener member_listener_;
  flow_context flows_;
  /// Holds a queue for as long as it has work, even after its last handle has gone.
  std::unordered_map<messages::resource_id, std::shared_ptr<queue_flow>> busy_;
  std::optional<error> closed_by_;
};

} // namespace gpubridge::client
