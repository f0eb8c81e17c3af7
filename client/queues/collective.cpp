#include <gpubridge/collective.hpp>

#include <set>

#include <fmt/core.h>

#include "client/queues/sharing.hpp"
#include "client/session/handle_access.hpp"
#include "messages/collective_plan.hpp"
#include "os/ids.hpp"

namespace gpubridge {

namespace {

using client::handle_access;
using messages::collective_kind;
using messages::collective_shape;
using messages::combiner;

const client::device_state& device_of(const member& each) {
  return *handle_access::state(each.queue)->device;
}

std::string describe(const any_buffer& data) {
  return fmt::format("{} bytes of {}", data.size_bytes(), to_string(data.type()));
}

result<void> check_members(std::span<const member> members, std::size_t root) {
  if (root >= members.size()) {
    return fail(errc::invalid_argument,
                fmt::format("the root is member {}, but there are only {}", root, members.size()));
  }
  std::set<std::uint64_t> queues;
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    const auto& [commands, data] = members[rank];
    if (auto cause = device_of(members[rank]).node->closed_by()) {
      return fail(std::move(*cause));
    }
    if (!queues.insert(commands.id()).second) {
      return fail(errc::invalid_argument,
                  fmt::format("member {} has the queue of an earlier one", rank));
    }
    if (!handle_access::state(data)->is_on(device_of(members[rank]))) {
      return fail(errc::invalid_argument,
                  fmt::format("the buffer of member {} is not on its queue's device", rank));
    }
    if (data.size_bytes() != members[0].data.size_bytes() ||
        data.type() != members[0].data.type()) {
      return fail(errc::argument_mismatch,
                  fmt::format("member {} has {}, but member 0 has {}", rank, describe(data),
                              describe(members[0].data)));
    }
  }
  return {};
}

result<combiner> combiner_for(reduce_op op, const any_buffer& data) {
  if (data.type() == dtype::opaque || data.type() == dtype::boolean ||
      data.size_bytes() % size_of(data.type()) != 0) {
    return fail(errc::invalid_argument, "only numbers can be combined, not " + describe(data));
  }
  if (is_complex(data.type()) && op != reduce_op::sum) {
    return fail(errc::invalid_argument, "complex numbers have no order, and combine only by sum");
  }
  switch (op) {
  case reduce_op::sum: return combiner::sum;
  case reduce_op::min: return combiner::min;
  case reduce_op::max: return combiner::max;
  default: return fail(errc::invalid_argument, "a collective combines by sum, min or max");
  }
}

void refuse(std::span<const member> members, const error& cause) {
  const auto joint = std::make_shared<client::joint_failure>();
  for (const auto& each : members) {
    handle_access::state(each.queue)->update([&](client::queue_flow& flow) {
      flow.refuse(cause, joint);
    });
  }
}

void enqueue(std::span<const member> members, collective_shape shape, combiner op = {}) {
  if (members.size() == 1) {
    return;
  }
  shape.members = static_cast<std::uint32_t>(members.size());
  shape.size_bytes = members[0].data.size_bytes();
  const auto id = os::random_number();
  std::vector<std::shared_ptr<client::node_step>> steps;
  for (std::uint32_t rank = 0; rank < shape.members; ++rank) {
    std::vector<messages::collective_peer> peers;
    for (const auto other : messages::collective_plan(shape, rank).receivers()) {
      peers.push_back(
          {other, device_of(members[other]).info.node, device_of(members[other]).incarnation});
    }
    steps.push_back(std::make_shared<client::node_step>(
        std::vector{members[rank].data}, [&](std::span<const shared_buffer> claims) {
          return messages::join_collective{id, shape, op, rank, claims[0], peers};
        }));
  }
  const auto stop_all = [all = std::make_shared<decltype(steps)>(steps),
                         has_failed =
                             std::make_shared<std::atomic<bool>>()](const result<void>& outcome) {
    if (!has_failed->exchange(true)) {
      for (const auto& step : *all) {
        step->stop(outcome.error());
      }
    }
  };
  const auto joint = std::make_shared<client::joint_failure>();
  for (std::size_t rank = 0; rank < steps.size(); ++rank) {
    steps[rank]->enqueue(*handle_access::state(members[rank].queue), stop_all, joint);
  }
}

result<std::vector<std::uint64_t>> sizes_of(std::span<const member> members,
                                            std::span<const any_buffer> parts) {
  std::vector<std::uint64_t> sizes;
  std::uint64_t total = 0;
  for (const auto& part : parts) {
    if (part.type() != members[0].data.type()) {
      return fail(errc::argument_mismatch,
                  fmt::format("part {} has {}, but the members have {}", sizes.size(),
                              describe(part), describe(members[0].data)));
    }
    total += sizes.emplace_back(part.size_bytes());
  }
  if (parts.size() != members.size() || total != members[0].data.size_bytes()) {
    return fail(errc::argument_mismatch,
                fmt::format("{} parts of {} bytes in all do not fit {} members with {} each",
                            parts.size(), total, members.size(), describe(members[0].data)));
  }
  return sizes;
}

} // namespace

void broadcast(std::span<const member> members, std::size_t root) {
  check_members(members, root)
      .map([&] {
        enqueue(members,
                {.kind = collective_kind::broadcast, .root = static_cast<std::uint32_t>(root)});
      })
      .or_else(std::bind_front(refuse, members));
}

void reduce(std::span<const member> members, reduce_op op, std::size_t root) {
  check_members(members, root)
      .and_then([&] { return combiner_for(op, members[0].data); })
      .map([&](combiner chosen) {
        // The others' buffers would be left with partial results.
        std::vector copies(members.begin(), members.end());
        for (std::size_t rank = 0; rank < copies.size(); ++rank) {
          if (auto& [commands, data] = copies[rank]; rank != root) {
            data = commands.allocate(data.type(), data.size_bytes() / size_of(data.type()));
            commands.copy(members[rank].data, data);
          }
        }
        enqueue(copies, {.kind = collective_kind::reduce, .root = static_cast<std::uint32_t>(root)},
                chosen);
      })
      .or_else(std::bind_front(refuse, members));
}

void all_reduce(std::span<const member> members, reduce_op op) {
  check_members(members, 0)
      .and_then([&] { return combiner_for(op, members[0].data); })
      .map(
          [&](combiner chosen) { enqueue(members, {.kind = collective_kind::all_reduce}, chosen); })
      .or_else(std::bind_front(refuse, members));
}

void all_gather(std::span<const member> members, std::span<const any_buffer> parts) {
  check_members(members, 0)
      .and_then([&] { return sizes_of(members, parts); })
      .map([&](std::vector<std::uint64_t> sizes) {
        std::uint64_t offset = 0;
        for (std::size_t rank = 0; rank < members.size(); offset += sizes[rank++]) {
          members[rank].queue.copy(parts[rank],
                                   members[rank].data.slice_bytes(offset, sizes[rank]));
        }
        enqueue(members, {.kind = collective_kind::all_gather, .part_bytes = std::move(sizes)});
      })
      .or_else(std::bind_front(refuse, members));
}

} // namespace gpubridge
