#pragma once

// The first node's last step. Once it has gone, no node can save, so a change that another had
// answered would be lost if that one stopped next. So it puts the key `closing`, at which the
// others stop taking calls and save what they have, and it watches their statistics until they
// have.

#include <chrono>
#include <functional>

#include "cluster/peers.hpp"
#include "cluster/store/store.hpp"

namespace gpubridge::node {

/// Whether it hosts a type other than the built-in one.
bool has_own_grains(const node_info& member);

/// Blocks until all have saved, or none has made progress for `patience`.
void have_members_save(net::store& own, net::peers& view, std::chrono::milliseconds patience,
                       const std::function<void()>& on_progress);

} // namespace gpubridge::node
