#pragma once

// Work for which the shards of an array pass data to each other.
//
// Each shard gets a queue beside its own, and the work is steps in those: launches, sends and
// collectives, which the nodes keep in order. A loss fails them all with one cause, which does not
// say whose device it was. So each device is asked, the slots of those that are gone move, and the
// whole work is tried again.

#include <functional>

#include "client/arrays/array_state.hpp"

namespace gpubridge::client {

/// Consecutive units of some buffers, such as their elements, on one queue's device.
struct stretch {
  queue commands;
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  std::vector<any_buffer> buffers{};
};

/// Stretches that follow each other, each on a queue of its own.
struct spread {
  std::uint64_t end() const { return parts.back().first + parts.back().count; }

  /// Those units on the queue `to`, each buffer at a multiple of 16 bytes. They stay where they are
  /// if they can.
  stretch fetch(const queue& to, std::uint64_t first, std::uint64_t count) const;
  /// The same for one buffer, into memory that is there.
  void send_to(const queue& to, std::size_t buffer, std::uint64_t first,
               const any_buffer& into) const;

  /// For each part, the groups of `group` units that start in it, as up to two stretches on its
  /// queue. The second is a group that it has had to complete from the next parts. With no units at
  /// all, there is one empty stretch.
  std::vector<std::vector<stretch>> in_groups(std::uint64_t group) const;

  /// Of each buffer.
  std::vector<std::uint64_t> unit_bytes;
  std::vector<stretch> parts;
};

/// At least one.
std::uint64_t groups_of(std::uint64_t count, std::uint64_t each);

struct joint_result {
  std::vector<bytes> data{};
  array_list arrays{};
};

/// What a joint job has of its arrays. The units are their rows.
struct joint_view {
  /// The same with elements for units. The arrays have one row length.
  spread by_elements() const;

  /// Downloads a buffer from each shard's queue, or nothing where it is null or missing. Every job
  /// ends so, which makes a cancel and a failure reach them all.
  future<joint_result> read(const std::vector<any_buffer>& wanted) const;
  /// Goes on with what that gives.
  future<joint_result>
  read_then(const std::vector<any_buffer>& wanted,
            std::function<future<joint_result>(const std::vector<bytes>&)> next) const;

  /// An array of one finished buffer for each shard, with the job's partition.
  array_ptr array_alike(const array_shape& shape, const std::vector<any_buffer>& buffers) const;
  /// The same with as many rows on each device as its buffer has.
  array_ptr array_of(const array_shape& shape, const std::vector<any_buffer>& buffers) const;

  cluster owner;
  std::shared_ptr<partition> layout;
  std::uint64_t row_length = 1;
  std::vector<partition::slot> places;
  spread rows;
};

using joint_steps_of = std::function<future<joint_result>(const joint_view&)>;

struct joint_options {
  /// Whether it enqueues steps that read the arrays after it has returned its future.
  bool reads_later = false;
  /// Whether a shard waits for it, so that a second try must not wait its turn behind other work.
  bool is_awaited = false;
  /// Only the shards with some of these rows take part.
  std::uint64_t first_row = 0;
  std::uint64_t end_row = UINT64_MAX;
};

/// Runs `work` for arrays of one partition, which it only reads, and again if a device is lost.
future<joint_result> across_shards(array_list arrays, joint_steps_of work,
                                   const joint_options& options = {});

/// For a recovery whose borrowed arrays were written before it ended.
error written_during_recovery();

} // namespace gpubridge::client
