#include "client/session/buffer_users.hpp"

#include <algorithm>
#include <mutex>

#include "client/queues/event_state.hpp"

namespace gpubridge::client {

namespace {

/// One for all buffers, since it is taken only when a buffer changes queues.
std::mutex lists_mutex;

bool is_reached(const std::shared_ptr<event_state>& point) {
  return point->peek() != nullptr;
}

} // namespace

struct buffer_users::lists {
  struct user {
    messages::resource_id id = 0;
    std::weak_ptr<device_state> device;
    std::weak_ptr<queue_flow> flow;
  };

  std::vector<user> users;
  std::vector<std::shared_ptr<event_state>> copies;
};

buffer_users::buffer_users() = default;
buffer_users::~buffer_users() = default;

buffer_users::lists& buffer_users::own_lists() {
  lists_ = lists_ ? std::move(lists_) : std::make_unique<lists>();
  return *lists_;
}

void buffer_users::note(const queue_state& queue) {
  const auto id = queue.flow->id();
  if (known_queue_.load(std::memory_order_relaxed) == id) {
    return;
  }
  std::unique_lock lock(lists_mutex);
  auto& [users, copies] = own_lists();
  if (std::ranges::find(users, id, &lists::user::id) == users.end()) {
    if (users.size() == users.capacity()) {
      std::erase_if(users, [](const lists::user& each) { return each.flow.expired(); });
    }
    users.push_back({id, queue.device, queue.flow});
  }
  const auto awaited = copies;
  std::erase_if(copies, is_reached);
  known_queue_ = id;
  lock.unlock();
  for (const auto& copied : awaited) {
    if (!is_reached(copied)) {
      queue.push(step_to_await(queue, copied, messages::wait_rule::no_failure));
    }
  }
}

std::vector<queue_state> buffer_users::queues() const {
  std::unique_lock lock(lists_mutex);
  const auto users = lists_ ? lists_->users : std::vector<lists::user>();
  lock.unlock();
  std::vector<queue_state> found;
  for (const auto& each : users) {
    auto device = each.device.lock();
    if (auto flow = each.flow.lock(); flow && device) {
      found.emplace_back(std::move(device), std::move(flow));
    }
  }
  return found;
}

void buffer_users::hold_until(std::shared_ptr<event_state> copied) {
  std::unique_lock lock(lists_mutex);
  auto& copies = own_lists().copies;
  // An event sends a message as it goes, so none may go under the lock.
  const auto before = copies;
  std::erase_if(copies, is_reached);
  copies.push_back(std::move(copied));
  known_queue_ = 0;
  lock.unlock();
}

} // namespace gpubridge::client
