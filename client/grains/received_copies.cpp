#include "client/grains/received_copies.hpp"

#include "client/queues/event_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge::client {

namespace {

/// One batch arrives while the kernels work on the one before it.
constexpr std::uint64_t batch_bytes = std::uint64_t{16} << 20U;

bool is_same(const std::weak_ptr<queue_flow>& one, const std::shared_ptr<queue_flow>& other) {
  return !one.owner_before(other) && !other.owner_before(one);
}

} // namespace

void received_copies::make_room(const queue_state& helper) {
  std::unique_lock lock(mutex_);
  if (dropped_bytes_ < batch_bytes) {
    return;
  }
  dropped_bytes_ = 0;
  const auto users = std::exchange(users_, {});
  lock.unlock();
  std::vector<std::shared_ptr<event_state>> points;
  for (const auto& each : users) {
    if (auto flow = each.lock()) {
      points.push_back(barrier_in({helper.device, std::move(flow)}));
    }
  }
  lock.lock();
  points.swap(older_);
  lock.unlock();
  for (const auto& each : points) {
    helper.push(step_to_await(helper, each, messages::wait_rule::no_failure));
  }
}

any_buffer received_copies::watched(const any_buffer& copy) {
  const auto& memory = handle_access::state(copy);
  // This may run under the lock of a queue.
  auto count = [self = shared_from_this(), memory = memory,
                size_bytes = copy.size_bytes()](remote_resource*) mutable {
    const auto dropped = std::move(memory);
    const auto queues = dropped->users.queues();
    const std::scoped_lock lock(self->mutex_);
    self->dropped_bytes_ += size_bytes;
    for (const auto& each : queues) {
      std::erase_if(self->users_, [&](const auto& known) {
        return known.expired() || is_same(known, each.flow);
      });
      self->users_.push_back(each.flow);
    }
  };
  std::shared_ptr<remote_resource> counted(memory.get(), std::move(count));
  return any_buffer({std::move(counted), handle_access::anchor(copy)}, copy.type(),
                    copy.size_bytes());
}

} // namespace gpubridge::client
