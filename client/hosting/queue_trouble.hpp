#pragma once

#include <gpubridge/queue.hpp>

namespace gpubridge::client::hosting {

/// Whether `health_of` would find it crowded or failed. This takes no lock, whereas that takes one
/// which all the queues of a node's grains share.
bool is_in_trouble(const queue& commands);

} // namespace gpubridge::client::hosting
