#pragma once

#include "client/arrays/joint_job.hpp"
#include "client/arrays/statistics/wanted.hpp"

namespace gpubridge::client {

/// The steps for quantiles of all values. The first shard gives a `double` for each.
joint_steps_of find_quantiles(const cluster& owner, const formula_code& values,
                              std::span<const statistic> wanted);

} // namespace gpubridge::client
