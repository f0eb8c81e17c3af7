#pragma once

// The first node's last step. Once it has gone, no node can save, so a change that another had
// answered would be lost if that one stopped next. So it leads the others through two phases, by
// the key `closing`, and watches their statistics.
//
// First their grains take no more calls of clients, and finish the work that they have given each
// other. That is done when no node has any, and none has begun a call since it was last asked.
// Then they take no calls at all, and save. A method that still waits for a grain is failed, as it
// would keep its own from saving.

#include <chrono>
#include <functional>

#include "cluster/peers.hpp"
#include "cluster/store/store.hpp"

namespace gpubridge::node {

/// Whether it hosts a type other than the built-in one.
bool has_own_grains(const node_info& member);

/// Blocks until it answers or is lost. A store that cannot commit still lists those that have gone.
bool is_there(net::peers& view, const node_info& member);

/// Blocks until all have saved, and fails if none has made progress for `patience`. Their work
/// gets half of that to finish.
result<void> have_members_save(net::store& own, net::peers& view,
                               std::chrono::milliseconds patience,
                               const std::function<void()>& on_progress);

} // namespace gpubridge::node
