#include "client/session/device_state.hpp"

#include "client/hosting/queue_observer.hpp"

namespace gpubridge::client {

std::shared_ptr<device_state> device_state::failed(error cause) {
  return std::make_shared<device_state>(connection::failed(std::move(cause)), 0, 0, device_info{});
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

void queue_state::note_write(remote_resource& buffer) const {
  buffer.note_write();
  if (observer.expired()) {
    buffer.expose();
  }
}

void queue_state::refuse(error cause) const {
  if (const auto watching = observer.lock()) {
    watching->on_refusal();
  }
  update([&](queue_flow& commands) { commands.refuse(std::move(cause)); });
}

future<void> queue_state::flush() const {
  const promise<void> done;
  update([&](queue_flow& commands) { commands.when_done(done); });
  return done.get_future(device->node->timeout());
}

waiter queue_state::hold() const {
  auto barrier = std::make_shared<gate>();
  append([&](queue_flow& commands) { commands.push(barrier); });
  return opener_of(std::move(barrier));
}

waiter queue_state::opener_of(std::shared_ptr<gate> barrier) const {
  return [self = *this, barrier = std::move(barrier)](result<void> verdict) {
    self.update([&](queue_flow&) { barrier->verdict = std::move(verdict); });
  };
}

void event_state::reach(const result<void>& outcome) {
  std::unique_lock lock(mutex_);
  outcome_ = outcome;
  auto waiting = std::exchange(waiters_, {});
  lock.unlock();
  // An outcome may pass down a chain of queues of any length, so the outermost call does them all.
  thread_local os::ring<std::pair<waiter, result<void>>>* outermost = nullptr;
  os::ring<std::pair<waiter, result<void>>> due;
  for (auto& done : waiting) {
    (outermost != nullptr ? *outermost : due).emplace_back(std::move(done), outcome);
  }
  if (outermost != nullptr) {
    return;
  }
  outermost = &due;
  const std::unique_ptr<void, void (*)(void*)> restore(&due, [](void*) { outermost = nullptr; });
  while (!due.empty()) {
    const auto [done, verdict] = std::move(due.front());
    due.pop_front();
    done(verdict);
  }
}

void event_state::when_reached(waiter done) {
  std::unique_lock lock(mutex_);
  if (!outcome_) {
    waiters_.push_back(std::move(done));
    return;
  }
  lock.unlock();
  done(*outcome_);
}

} // namespace gpubridge::client
