#include "client/queues/group.hpp"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "client/hosting/queue_observer.hpp"
#include "client/queues/event_state.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "messages/exchange_plan.hpp"

namespace gpubridge::client {

namespace {

bool can_copy_directly(const device_state& one, const device_state& other) {
  return !one.info.machine.empty() && one.info.machine == other.info.machine &&
         (one.incarnation != other.incarnation || one.address().device != other.address().device);
}

/// Whether they are CUDA GPUs, and none is there twice.
bool are_different_gpus(std::span<const queue_state> members) {
  std::set<std::pair<std::uint64_t, std::uint32_t>> seen;
  return members.size() > 1 && std::ranges::all_of(members, [&](const queue_state& each) {
           return !each.device->info.machine.empty() &&
                  seen.emplace(each.device->incarnation, each.device->address().device).second;
         });
}

std::uint64_t nccl_group_of(std::span<const queue_state> members) {
  std::string names;
  for (const auto& each : members) {
    if (!each.device->info.uses_nccl) {
      return 0;
    }
    names += fmt::format("{}:{} ", each.device->incarnation, each.device->address().device);
  }
  return std::hash<std::string>()(names) | 1U;
}

} // namespace

bool exchange_role::writes(std::size_t buffer) const {
  using enum messages::exchange_kind;
  if (!part.legs.empty()) {
    return !part.legs[buffer].is_outgoing;
  }
  const bool is_root = part.rank == part.root;
  return buffer == 1 && (part.kind != reduce || is_root) && (part.kind != broadcast || !is_root);
}

group::group(std::vector<queue_state> members) : queues(std::move(members)) {
  if (queues.empty() || queues.size() > messages::max_exchange_members) {
    refuse({errc::invalid_argument, fmt::format("a group has 1 to {} members, not {}",
                                                messages::max_exchange_members, queues.size())});
  }
  std::set<std::uint64_t> seen;
  for (const auto& each : queues) {
    if (auto cause = each.device->node->closed_by()) {
      refuse(std::move(*cause));
    }
    if (!seen.insert(each.flow->id()).second) {
      refuse({errc::invalid_argument,
              fmt::format("member {} has the queue of an earlier one", seen.size())});
    }
  }
  for (const auto& each : queues) {
    if (!are_in_one_cluster(*each.device, *queues.front().device)) {
      refuse({errc::stale_handle,
              fmt::format("{} is in another cluster than {}, or has left it",
                          each.device->info.node, queues.front().device->info.node)});
    }
  }
  if (are_different_gpus(queues)) {
    nccl_group_ = nccl_group_of(queues);
    is_on_one_machine_ = std::ranges::all_of(queues, [&](const queue_state& each) {
      return each.device->info.machine == queues.front().device->info.machine;
    });
  }
}

void group::refuse(error cause) {
  if (!flaw_) {
    flaw_ = std::move(cause);
  }
}

std::shared_ptr<const messages::exchange_part>
group::completed(messages::exchange_part part) const {
  for (const auto rank : messages::exchange_plan::contacts_of(part)) {
    part.peers.push_back({rank, queues[rank].device->address()});
  }
  const auto is_large = [&](std::size_t range) {
    return range < part.ranges.size() && part.ranges[range].size_bytes > messages::min_direct_bytes;
  };
  for (std::size_t range = 0; auto& leg : part.legs) {
    leg.may_go_direct =
        is_large(range++) && can_copy_directly(*queues[part.rank].device, *queues[leg.peer].device);
  }
  if (part.kind != messages::exchange_kind::send && part.kind != messages::exchange_kind::vote) {
    part.may_go_direct = is_on_one_machine_ && part.legs.empty() && is_large(0);
    part.nccl_group = nccl_group_;
  }
  return std::make_shared<const messages::exchange_part>(std::move(part));
}

joint_steps::joint_steps(std::span<const queue_state> queues) : queues_(queues) {
  steps_.reserve(queues.size());
}

void joint_steps::add(std::size_t rank, queued_step step) {
  if (messages::is_joint(step.step)) {
    step.ties.work = work;
  }
  steps_.emplace_back(rank, std::move(step));
}

void joint_steps::enqueue() {
  for (const auto& each : queues_) {
    if (each.flow->is_helper()) {
      work->helpers.push_back(each.canceller());
    } else {
      work->failure.when_reached(each.waker());
    }
  }
  for (const auto& [rank, next] : steps_) {
    for (const auto& each : next.uses) {
      queues_[rank].note_use(*each);
    }
    if (const auto watching = queues_[rank].observer.lock()) {
      watching->on_step(next.step);
    }
  }
  change_together(queues_, [this] {
    for (auto& [rank, next] : steps_) {
      queues_[rank].flow->push(std::move(next));
    }
  });
}

void joint_steps::refuse(const error& cause) const {
  for (const auto& each : queues_) {
    each.refuse(cause, work);
  }
}

void direct_group::add(std::uint32_t rank, step_builder& builder, messages::queue_step step) {
  if (auto made = builder.finish(std::move(step))) {
    steps.add(rank, std::move(*made));
  } else {
    refuse(std::move(made.error()));
  }
}

void direct_group::copy(std::uint32_t rank, const any_buffer& from, const any_buffer& to) {
  handle_access::state(from)->note_read();
  queues[rank].note_write(*handle_access::state(to));
  step_builder builder(*queues[rank].device);
  add(rank, builder, messages::copy_step{builder.source_of(from), builder.range_of(to)});
}

void direct_group::exchange(std::vector<exchange_role> roles) {
  const auto id = queues.front().device->node->new_token();
  for (auto& role : roles) {
    const auto rank = role.part.rank;
    step_builder builder(*queues[rank].device);
    for (std::size_t index = 0; index < role.buffers.size(); ++index) {
      const auto& data = role.buffers[index];
      role.part.ranges.push_back(
          builder.range_of(data, role.writes(index) ? data.size_bytes() : 0));
      if (!role.writes(index)) {
        handle_access::state(data)->note_read();
      } else if (handle_access::state(data)->is_read_only()) {
        builder.check_writable(data);
      } else if (!queues[rank].flow->is_helper()) {
        queues[rank].note_write(*handle_access::state(data));
      }
    }
    add(rank, builder, messages::exchange_step{id, completed(std::move(role.part))});
  }
}

void direct_group::enqueue() {
  flaw() ? steps.refuse(*flaw()) : steps.enqueue();
}

bool overlap(const any_buffer& one, const any_buffer& other) {
  const auto start = handle_access::offset(one);
  const auto other_start = handle_access::offset(other);
  return handle_access::state(one) == handle_access::state(other) &&
         std::max(start, other_start) <
             std::min(start + one.size_bytes(), other_start + other.size_bytes());
}

/// An end that is not on the queue's device gets a helper queue there, which follows the queue's
/// earlier work. The copy is then a send, and the queue waits for its end.
void copy_between_devices(const queue_state& queue, const any_buffer& from, const any_buffer& to) {
  const auto queue_at = [&](const any_buffer& end) {
    const auto& where = handle_access::state(end)->device();
    return where == queue.device ? queue : queue_state(where, where->open_queue(true));
  };
  std::vector members{queue_at(from), queue_at(to)};
  const bool is_onlooker = members[0].flow != queue.flow && members[1].flow != queue.flow;
  if (is_onlooker) {
    members.push_back(queue);
  }
  direct_group ends(std::move(members));
  group_recorder(ends).send({0, from.reinterpret(dtype::opaque)},
                            {1, to.reinterpret(dtype::opaque)});
  if (ends.flaw()) {
    queue.refuse(*ends.flaw());
    return;
  }
  queue.note_use(*handle_access::state(from));
  queue.note_use(*handle_access::state(to));
  const auto start = barrier_in(queue);
  for (const auto& each : ends.queues) {
    if (each.flow != queue.flow) {
      each.push(step_to_await(each, start));
    }
  }
  const auto& receiver = ends.queues[1];
  if (receiver.flow == queue.flow) {
    ends.enqueue();
    return;
  }
  const auto end = std::make_shared<event_state>(receiver.device);
  ends.steps.add(is_onlooker ? 2 : 0, step_to_await(queue, end));
  ends.enqueue();
  receiver.update([&](queue_flow&) { end->follow(receiver.flow); });
}

} // namespace gpubridge::client
