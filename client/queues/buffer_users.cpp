#include "client/session/buffer_users.hpp"

#include <map>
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
    std::weak_ptr<device_state> device;
    std::weak_ptr<queue_flow> flow;
  };

  std::map<messages::resource_id, user> users;
  /// The count of users at which those that have ended are removed.
  std::size_t sweep_at = 2;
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
  auto& [users, sweep_at, copies] = own_lists();
  users.try_emplace(id, lists::user{queue.device, queue.flow});
  if (users.size() >= sweep_at) {
    std::erase_if(users, [](const auto& each) { return each.second.flow.expired(); });
    sweep_at = 2 * users.size();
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
  const auto users = lists_ ? lists_->users : decltype(lists::users)();
  lock.unlock();
  std::vector<queue_state> found;
  for (const auto& [id, each] : users) {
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
