#include "client/session/device_state.hpp"

#include <algorithm>

#include "client/hosting/queue_observer.hpp"

namespace gpubridge::client {

namespace {

template <class Change>
waiter changing(const queue_state& queue, Change change) {
  return [weak_node = std::weak_ptr(queue.device->node), weak_flow = std::weak_ptr(queue.flow),
          change](const result<void>& outcome) {
    const auto node = weak_node.lock();
    if (const auto flow = weak_flow.lock(); node && flow) {
      node->update(flow, [&](queue_flow& commands) { change(commands, outcome); });
    }
  };
}

} // namespace

std::shared_ptr<device_state> device_state::failed(error cause) {
  return std::make_shared<device_state>(connection::failed(std::move(cause)), 0, 0, device_info{},
                                        std::weak_ptr<cluster_state>());
}

std::shared_ptr<remote_resource> device_state::new_resource() {
  return std::make_shared<remote_resource>(shared_from_this());
}

std::shared_ptr<queue_flow> device_state::default_queue() {
  std::unique_lock lock(mutex_);
  const auto current = default_queue_;
  lock.unlock();
  bool usable = false;
  if (current) {
    node->update(current, [&](const queue_flow& flow) { usable = !flow.was_failure_seen(); });
  }
  lock.lock();
  if (!usable && default_queue_ == current) {
    default_queue_ = open_queue();
  }
  return default_queue_;
}

void remote_resource::send(messages::command command, net::urgency when) const {
  node().wire().send(messages::device_command{device_->index, std::move(command)}, when);
}

future<messages::reply_body> remote_resource::await(bool pin) const {
  return node().ask_device(device_->index, [&](messages::request_id request) {
    return messages::await_resource{request, id_, pin};
  });
}

future<void> remote_resource::ready() const {
  return await().transform([](const messages::reply_body&) {});
}

error change_of_shared_data() {
  return {errc::argument_mismatch, "shared data is read-only; to change it, replace it"};
}

void queue_state::note_use(remote_resource& used) const {
  if (used.is_read_only() || flow->is_helper()) {
    return;
  }
  const auto note = [this](remote_resource& buffer) {
    buffer.users.note(*this);
    if (buffer.is_lent() && !is_borrowing) { // A list or a table does not say what it writes.
      buffer.note_outside_write();
    }
  };
  if (used.listed.empty()) {
    note(used);
  }
  for (const auto& each : used.listed) {
    note(*each);
  }
}

void queue_state::note_write(remote_resource& buffer) const {
  if (buffer.is_read_only()) {
    refuse(change_of_shared_data());
    return;
  }
  buffer.note_write();
  if (!is_borrowing) {
    buffer.note_outside_write();
  }
  if (observer.expired()) {
    buffer.expose();
  }
}

void queue_state::refuse(error cause, std::shared_ptr<joint_work> joint) const {
  if (const auto watching = observer.lock()) {
    watching->on_refusal();
  }
  update([&](queue_flow& commands) { commands.refuse(std::move(cause), std::move(joint)); });
}

future<void> queue_state::flush() const {
  const promise<void> done;
  update([&](queue_flow& commands) { commands.when_done(done); });
  return done.get_future(device->node->timeout());
}

void change_together(std::span<const queue_state> queues, const std::function<void()>& change) {
  std::vector<connection*> nodes;
  nodes.reserve(queues.size());
  for (const auto& each : queues) {
    auto* const node = nodes.emplace_back(each.device->node.get());
    if (std::unique_lock lock(node->mutex_); !each.flow->has_room_for(false)) {
      node->await_room(*each.flow, false, lock);
    }
  }
  std::ranges::sort(nodes);
  nodes.erase(std::ranges::unique(nodes).begin(), nodes.end());
  {
    std::vector<std::unique_lock<std::mutex>> locks;
    locks.reserve(nodes.size());
    for (auto* const node : nodes) {
      locks.emplace_back(node->mutex_);
    }
    change();
  }
  for (const auto& each : queues) {
    each.update([](const queue_flow&) {});
  }
}

waiter queue_state::waker() const {
  return changing(*this, [](const queue_flow&, const result<void>&) {});
}

waiter queue_state::canceller() const {
  return changing(*this, [](queue_flow& commands, const result<void>& failure) {
    commands.cancel(failure.error());
  });
}

} // namespace gpubridge::client
