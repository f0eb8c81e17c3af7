#pragma once

// What a node settles with the cluster store before it serves. All of it blocks.

#include <memory>
#include <string>

#include "actors/grains/saving/state_files.hpp"
#include "cluster/runtime/actor.hpp"
#include "cluster/store/embedded_store.hpp"
#include "cluster/store/remote_store.hpp"
#include "node/folders/location.hpp"
#include "node/folders/store_calls.hpp"
#include "node/server.hpp"
#include "os/temporary_folder.hpp"

namespace gpubridge::node {

struct admission {
  std::unique_ptr<net::store> store;
  /// The same, where this node holds it.
  net::embedded_store* own_store = nullptr;
  /// The address of the other node that holds it, if any.
  std::string holder{};
  store_location location{};
  actors::state_folder folder{};
  /// What ends with a store that this node holds in memory.
  std::vector<os::temporary_folder> scratch{};
  /// Null where this node holds the store.
  std::shared_ptr<net::store_guard> guard{};
};

/// Opens or finds the store, proves that the state folder goes with it and is the others', brings
/// the store to the present format, and records the node's grain types there. A node with grains
/// will from then on use no other store, and no older copy of this one.
result<admission> gain_admission(const server_options& options, const node_info& self,
                                 net::spawner& actors, const net::remote_store::dialer& dial);

/// For a node that was admitted without grains: what `gain_admission` does for one with them.
/// `admitted` needs only its location and its guard, and gains the folder.
result<void> gain_state_folder(const server_options& options, const node_info& self,
                               net::store& shared, const net::remote_store::dialer& dial,
                               admission& admitted);

} // namespace gpubridge::node
