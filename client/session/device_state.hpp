#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include <gpubridge/device_info.hpp>

#include "client/hosting/buffer_use.hpp"
#include "client/session/buffer_users.hpp"
#include "client/session/connection.hpp"
#include "os/ids.hpp"

namespace gpubridge::client {

class cluster_state;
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
               device_info facts, std::weak_ptr<cluster_state> owner)
      : node(std::move(session)), incarnation(node_run), index(place), info(std::move(facts)),
        client(std::move(owner)) {}

  /// One on which everything fails with `cause`.
  static std::shared_ptr<device_state> failed(error cause);

  std::shared_ptr<queue_flow> open_queue(bool is_helper = false) const {
    return std::make_shared<queue_flow>(node->shared_wire(), index, is_helper);
  }

  bool has_client_of(const device_state& other) const {
    return !client.owner_before(other.client) && !other.client.owner_before(client);
  }

  messages::device_address address() const { return {info.node, incarnation, index}; }

  std::shared_ptr<remote_resource> new_resource();
  std::shared_ptr<queue_flow> default_queue();

  const std::shared_ptr<connection> node;
  const std::uint64_t incarnation;
  const std::uint32_t index;
  const device_info info;
  const std::weak_ptr<cluster_state> client;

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

  /// The same, where no command need name them.
  void lose_sight() {
    expose();
    if (!is_out_of_sight()) {
      for (const auto& each : held) {
        each->lose_sight();
      }
      note_loss_of_sight();
      note_outside_write();
    }
  }

  buffer_users users;

  // These are set before a buffer has a handle.

  /// What the commands of a list name.
  std::vector<std::shared_ptr<remote_resource>> listed;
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

/// For a command that would write to a read-only buffer.
error change_of_shared_data();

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

  void push(queued_step next) const {
    append([&](queue_flow& commands) { commands.push(std::move(next)); });
  }

  /// For what the next command names.
  void note_use(remote_resource& used) const;
  /// For a buffer that it may write to.
  void note_write(remote_resource& buffer) const;
  void refuse(error cause, std::shared_ptr<joint_work> joint = {}) const;
  future<void> flush() const;
  /// Has the queue look at its `step_ties` again. It does not keep the queue.
  waiter waker() const;
  /// Likewise, but fails the queue at once.
  waiter canceller() const;

  const std::shared_ptr<device_state> device;
  const std::shared_ptr<queue_flow> flow;
  /// Set before the queue is used.
  std::weak_ptr<queue_observer> observer;
  /// It has a `loan` of shards, and is nobody else's meanwhile.
  bool is_borrowing = false;
};

/// Waits for room in each queue, and runs `change` with the locks of them all. So any two queues
/// have their common work in the same order, whichever threads gave it, and cannot deadlock.
void change_together(std::span<const queue_state> queues, const std::function<void()>& change);

} // namespace gpubridge::client
