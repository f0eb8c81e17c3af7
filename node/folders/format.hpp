#pragma once

// The format of the cluster store. Format 2 reads all that format 1 saved, but the members of the
// two cannot work together, so a store is upgraded only while no member of format 1 runs. All of
// this blocks.

#include <span>
#include <string>

#include "cluster/store/remote_store.hpp"

namespace gpubridge::node {

/// Fails for a store of a later format. It changes nothing.
result<void> check_format(net::store& shared);

/// Fails while a member of format 1 runs, other than at `own_address`. It changes nothing.
result<void> check_for_old_members(net::store& shared, const std::string& own_address,
                                   const net::remote_store::dialer& dial);

/// Gives a new store, or one of format 1, the present format. In that case it ends `old_leases`.
result<void> settle_format(net::store& shared, std::span<const messages::lease_id> old_leases);

} // namespace gpubridge::node
