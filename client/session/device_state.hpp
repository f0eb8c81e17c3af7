#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include <gpubridge/device_info.hpp>

#include "client/hosting/buffer_use.hpp"
#include "client/session/connection.hpp"
#include "os/ids.hpp"

namespace gpubridge::client {

class queue_observer;
class remote_resource;

/// A size that overflows becomes one that no device has, and so is refused in its turn.
inline std::uint64_t saturating_product(std::uint64_t count, std::size_t element_bytes) {
  return element_bytes != 0 && count > UINT64_MAX / element_bytes ? UINT64_MAX
                                                                  : count * element_bytes;
}

/// One device as one connection reaches it.
class device_state : public std::enable_shared_from_this<device_state> {
public:
  device_state(std::shared_ptr<connection> session, std::uint64_t node_run, std::uint32_t place,
               device_info facts)
      : node(std::move(session)), incarnation(node_run), index(place), info(std::move(facts)) {}

  /// One on which everything fails with `cause`.
  static std::shared_ptr<device_state> failed(error cause);

  std::shared_ptr<queue_flow> open_queue() const {
    return std::make_shared<queue_flow>(node->shared_wire(), index);
  }

  std::shared_ptr<remote_resource> new_resource();
  std::shared_ptr<queue_flow> default_queue();

  const std::shared_ptr<connection> node;
  const std::uint64_t incarnation;
  const std::uint32_t index;
  const device_info info;

private:
  std::mutex mutex_;
  std::shared_ptr<queue_flow> default_queue_;
};

/// What all handles of one variable on one device share. An address is valid only while the program
/// keeps its buffer, so at most one of these is ever set.
struct variable_use {
  std::atomic<bool> has_addresses = false;
  /// Its later values go elsewhere too: it is shared, kept by a grain, or copied by a command list.
  std::atomic<bool> is_exported = false;
};

/// A buffer, program, kernel or command list. Its node releases it when this is destroyed.
class remote_resource : public buffer_use {
public:
  explicit remote_resource(std::shared_ptr<device_state> owner) : device_(std::move(owner)) {}
  remote_resource(const remote_resource&) = delete;
  remote_resource& operator=(const remote_resource&) = delete;
  ~remote_resource() { send(messages::release{id_}, net::urgency::batched); }

  messages::resource_id id() const { return id_; }
  const std::shared_ptr<device_state>& device() const { return device_; }
  connection& node() const { return *device_->node; }
  bool is_on(const device_state& other) const { return device_.get() == &other; }

  /// To its device, outside any queue.
  void send(messages::command command, net::urgency when = net::urgency::deferred) const;

  future<messages::reply_body> await(bool pin = false) const;
  future<void> ready() const;

  /// Exposes this buffer, and those that it leads to.
  void expose() {
    if (!is_exposed()) {
      for (const auto& each : held) {
        each->expose();
      }
      note_exposure();
    }
  }

  // These are set before a buffer has a handle.

  /// The buffers that a table leads to, and through how many tables at most.
  std::vector<std::shared_ptr<remote_resource>> held;
  unsigned table_depth = 0;
  /// Of an empty buffer that stands for one that does not exist.
  std::unique_ptr<const error> refusal_in_kernels;
  /// Null unless it is a variable.
  std::shared_ptr<variable_use> variable;

private:
  std::shared_ptr<device_state> device_;
  messages::resource_id id_ = os::next_id();
};

inline std::shared_ptr<remote_resource> failed_resource(error cause) {
  return device_state::failed(std::move(cause))->new_resource();
}

/// A queue as its handles see it.
class queue_state {
public:
  queue_state(std::shared_ptr<device_state> owner, std::shared_ptr<queue_flow> commands)
      : device(std::move(owner)), flow(std::move(commands)) {}

  template <class Change>
  void update(Change change) const {
    device->node->update(flow, std::move(change));
  }

  template <class Change>
  void append(Change change, bool holds_data = false) const {
    device->node->append(flow, holds_data, std::move(change));
  }

  /// For a buffer that the next command may write to.
  void note_write(remote_resource& buffer) const;
  void refuse(error cause) const;
  future<void> flush() const;
  /// Holds later commands until the returned waiter is called; a failure fails the queue.
  waiter hold() const;
  /// That waiter, for a gate that the caller pushes.
  waiter opener_of(std::shared_ptr<gate> barrier) const;

  const std::shared_ptr<device_state> device;
  const std::shared_ptr<queue_flow> flow;
  /// Set before the queue is used.
  std::weak_ptr<queue_observer> observer;
};

/// An outcome that any number of waiters may ask for, before or after it is known.
class event_state {
public:
  event_state(const queue_state& queue, std::shared_ptr<const std::int64_t> reading)
      : device(queue.device), source(queue.flow), time_ns(std::move(reading)) {}

  void reach(const result<void>& outcome);
  void when_reached(waiter done);

  const std::shared_ptr<device_state> device;
  const std::weak_ptr<queue_flow> source;
  /// For a timestamp, the device's clock once it is reached; otherwise null.
  const std::shared_ptr<const std::int64_t> time_ns;

private:
  std::mutex mutex_;
  std::optional<result<void>> outcome_;
  std::vector<waiter> waiters_;
};

} // namespace gpubridge::client
