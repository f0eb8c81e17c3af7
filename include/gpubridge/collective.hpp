#pragma once

// Commands that several queues take part in, each in its own order. Data goes from node to node, in
// a tree where it is small and a pipelined ring where it is large. If a member's queue fails, or
// the members do not fit each other, all their queues fail with that cause.

#include <span>

#include <gpubridge/queue.hpp>
#include <gpubridge/reduction.hpp>

namespace gpubridge {

/// A buffer on its queue's device. No two members have the same queue.
struct member {
  gpubridge::queue queue;
  any_buffer data;
};

/// Gives every member the data of `members[root]`.
void broadcast(std::span<const member> members, std::size_t root = 0);

/// Gives `members[root]` the `sum`, `min` or `max` of all, element by element and in their own
/// type. Complex numbers have only a sum.
void reduce(std::span<const member> members, reduce_op op, std::size_t root = 0);

/// The same for every member. All get the same bits, as does any other group of that many.
void all_reduce(std::span<const member> members, reduce_op op);

/// Gives every member all the `parts`, back to back. Part N is on member N's device.
void all_gather(std::span<const member> members, std::span<const any_buffer> parts);

} // namespace gpubridge
