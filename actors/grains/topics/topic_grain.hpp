#pragma once

#include <gpubridge/grain_type.hpp>
#include <gpubridge/limits.hpp>

namespace gpubridge::actors {

/// The built-in type of messages/topics.hpp.
grain_type topic_grain(const node_limits& limits);

} // namespace gpubridge::actors
