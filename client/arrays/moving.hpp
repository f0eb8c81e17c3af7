#pragma once

// Arrays whose shards come from other shards than their own.
//
// Such a shard's queue starts by waiting for an event that the client settles, once a joint job has
// filled the shard's buffer. So the loss of another device never fails that queue: the job is tried
// again.

#include "client/arrays/joint_job.hpp"

namespace gpubridge::client {

/// The same elements in another shape and partition.
array_ptr moved(const array_ptr& from, std::shared_ptr<partition> layout, const array_shape& shape);

/// Each array, or a copy of it where it has another partition. They have as many rows as that.
array_list fitted(array_list arrays, const std::shared_ptr<partition>& layout);

array_ptr reshaped(const array_ptr& from, std::vector<std::uint64_t> axes);

/// Gives arrays whose elements depend on those of its inputs alone, however they are cut.
using array_work = std::function<future<joint_result>(const array_list&)>;

/// Runs `work`, and runs it again whenever a shard of what it gave is lost.
future<joint_result> repeatable(const array_list& inputs, const array_work& work);

} // namespace gpubridge::client
