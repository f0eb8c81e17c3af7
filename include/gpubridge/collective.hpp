#pragma once

// Commands that several queues take part in, each in its own order, and loops of them. The nodes
// run them among themselves. Any threads may give them to any queues. If a member's queue fails, or
// the members do not fit each other, all their queues fail with that cause.
//
// docs/collectives.md has the rules.

#include <functional>
#include <initializer_list>
#include <ranges>
#include <span>
#include <vector>

#include <gpubridge/queue.hpp>
#include <gpubridge/reduction.hpp>

namespace gpubridge {

/// A buffer on its queue's device. No two members have the same queue.
struct member {
  gpubridge::queue queue;
  any_buffer data;
};

/// A buffer for each member, on that member's device. Any range of buffers converts to it.
class buffer_list {
public:
  buffer_list() = default;
  buffer_list(std::initializer_list<any_buffer> buffers) : buffers_(buffers) {}
  buffer_list(std::vector<any_buffer> buffers) : buffers_(std::move(buffers)) {}

  template <std::ranges::common_range Range>
    requires std::derived_from<std::ranges::range_value_t<Range>, any_buffer>
  buffer_list(const Range& buffers)
      : buffers_(std::ranges::begin(buffers), std::ranges::end(buffers)) {}

  std::size_t size() const { return buffers_.size(); }
  const any_buffer& operator[](std::size_t member) const { return buffers_[member]; }
  auto begin() const { return buffers_.begin(); }
  auto end() const { return buffers_.end(); }

private:
  std::vector<any_buffer> buffers_;
};

/// Copies all of `from.data` to the start of `to.data`, in order on both queues, which may be one.
void send(const member& from, const member& to);

/// Gives every member the data of `members[root]`.
void broadcast(std::span<const member> members, std::size_t root = 0);

/// Gives `members[root]` the `sum`, `product`, `mean`, `min` or `max` of all, element by element
/// and in their own type.
void reduce(std::span<const member> members, reduce_op op, std::size_t root = 0);

/// The same for every member. All get the same bits, as does any other group of that many.
void all_reduce(std::span<const member> members, reduce_op op);
/// Into other buffers.
void all_reduce(std::span<const member> members, reduce_op op, const buffer_list& results);

/// Gives every member all the `parts`, back to back. A part may be its own slice of the result.
void all_gather(std::span<const member> members, const buffer_list& parts);
/// In place: member N contributes block N of its data, which is cut into equal blocks.
void all_gather(std::span<const member> members);

/// Reduces the members' data, and cuts the result into the `parts`, each of which may be its own
/// slice of the data.
void reduce_scatter(std::span<const member> members, reduce_op op, const buffer_list& parts);
/// In place: member N gets block N, and keeps its other blocks as they were.
void reduce_scatter(std::span<const member> members, reduce_op op);

/// Block N of member M's data becomes block M of member N's result. The blocks are equal.
void all_to_all(std::span<const member> members, const buffer_list& results);
/// In place.
void all_to_all(std::span<const member> members);

/// Puts the members' data back to back into `whole`, which is on the root's device.
void gather(std::span<const member> parts, const any_buffer& whole, std::size_t root = 0);
/// The reverse.
void scatter(std::span<const member> parts, const any_buffer& whole, std::size_t root = 0);

/// A buffer of the member with that place among the queues of `record`.
struct member_buffer {
  std::size_t member = 0;
  any_buffer data;
};

/// Takes down the commands of a list, during `record`. They mean what the functions above mean.
/// It is valid only within that call, on its thread.
class group_recorder {
public:
  explicit group_recorder(client::group& target) : target_(&target) {}

  /// For launches, fills and copies on that member's device.
  recorder on(std::size_t member) const;

  void send(const member_buffer& from, const member_buffer& to) const;
  void broadcast(const buffer_list& data, std::size_t root = 0) const;
  void reduce(const buffer_list& data, reduce_op op, std::size_t root = 0) const;
  void all_reduce(const buffer_list& data, reduce_op op) const;
  void all_reduce(const buffer_list& data, reduce_op op, const buffer_list& results) const;
  void all_gather(const buffer_list& wholes, const buffer_list& parts) const;
  void all_gather(const buffer_list& wholes) const;
  void reduce_scatter(const buffer_list& wholes, reduce_op op, const buffer_list& parts) const;
  void reduce_scatter(const buffer_list& wholes, reduce_op op) const;
  void all_to_all(const buffer_list& data, const buffer_list& results) const;
  void all_to_all(const buffer_list& data) const { all_to_all(data, data); }
  void gather(const buffer_list& parts, const any_buffer& whole, std::size_t root = 0) const;
  void scatter(const buffer_list& parts, const any_buffer& whole, std::size_t root = 0) const;

private:
  client::group* target_;
};

struct repeat_options {
  /// The most rounds to run. A loop has to be given one.
  std::uint64_t at_most = 0;
  /// One integer or bool for each member. The loop ends after a round that leaves all of them
  /// other than zero.
  buffer_list until{};
};

/// Commands that several devices keep, with their buffers and kernels, for the queues that they
/// were recorded for. A flaw in one of them fails all those queues when it is repeated.
class group_list : public detail::handle<client::group_list_state> {
public:
  explicit group_list(handle base) : handle(std::move(base)) {}

  /// Runs the list again and again, as one command on each queue, and gives the number of rounds.
  /// A failure says how many all members had completed. Cancelling fails the queues. The deadline
  /// passes when no round ends for as long as the client's timeout, and ends only the wait.
  future<std::uint64_t> repeat(const repeat_options& options) const;

  /// The rounds that all members have completed of the latest `repeat`, while it runs or after it
  /// has ended in any way.
  future<std::uint64_t> rounds() const;
};

/// Calls `body` once, on this thread. Each queue is a member, and no two are the same.
group_list record(std::span<const queue> queues,
                  const std::function<void(const group_recorder&)>& body);

} // namespace gpubridge
