#pragma once

#include <memory>

#include <gpubridge/node.hpp>

#include "cluster/runtime/actor.hpp"
#include "cluster/store/embedded_store.hpp"
#include "node/folders/location.hpp"
#include "os/temporary_folder.hpp"

namespace gpubridge::node {

/// The embedded store, on the node that holds it.
struct own_store {
  std::unique_ptr<net::embedded_store> store;
  store_location location{};
  /// For the buffers of a store in memory.
  os::temporary_folder scratch{};
  /// What other nodes held when the store was last closed.
  std::vector<messages::lease_id> leases{};
  /// The revisions at which it was last closed, and is now opened.
  messages::revision ended = 0;
  messages::revision resumed = 0;
};

/// In `data_dir`, in memory, or else in the program's default folder. A node without grains opens
/// that only if it `expects_grains`, and starts without it if it must. It blocks.
result<own_store> open_own_store(const embedded_options& resources, bool expects_grains,
                                 net::spawner& actors);

} // namespace gpubridge::node
