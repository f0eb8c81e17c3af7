#include "client/arrays/loan.hpp"

#include "client/queues/event_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge::client {

loan::loan(std::span<const queue> users, std::span<const item> items) {
  if (items.empty()) {
    return;
  }
  for (const auto& each : users) {
    const auto& user = handle_access::state(each);
    user->is_borrowing = true;
    ends_.emplace_back(user, std::make_shared<event_state>(user->device));
  }
  // At one moment, or two threads could each wait for the other's loan.
  std::vector<std::shared_ptr<event_state>> starts;
  std::vector<queue_state> owners;
  std::vector<queued_step> holds;
  for (const auto& [part, user, is_written] : items) {
    const auto& owner = owners.emplace_back(*handle_access::state(part.queue));
    holds.push_back(step_to_await(owner, ends_[user].second,
                                  is_written ? messages::wait_rule::unknown_outcome
                                             : messages::wait_rule::no_failure));
    starts.push_back(std::make_shared<event_state>(owner.device));
    buffers.push_back(part.data);
    if (is_written) { // Another array may have the same buffer.
      handle_access::state(part.data)->note_outside_write();
    }
  }
  change_together(owners, [&] {
    for (std::size_t index = 0; index < owners.size(); ++index) {
      starts[index]->follow(owners[index].flow);
    }
    for (std::size_t index = 0; index < owners.size(); ++index) {
      owners[index].flow->push(std::move(holds[index]));
      // A loss during the loan is the user's to report, so this queue needs no warning of its own.
      owners[index].flow->pass_on_when_done([](const result<void>&) {});
    }
  });
  for (std::size_t index = 0; index < items.size(); ++index) {
    const auto& user = *ends_[items[index].user].first;
    user.push(step_to_await(user, starts[index]));
  }
}

loan::~loan() {
  for (const auto& each : ends_) {
    each.first->is_borrowing = false;
    each.first->append([&each](queue_flow&) { each.second->follow(each.first->flow); });
  }
}

} // namespace gpubridge::client
