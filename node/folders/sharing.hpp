#pragma once

#include <filesystem>

#include "actors/grains/saving/state_files.hpp"
#include "cluster/store/remote_store.hpp"
#include "node/folders/location.hpp"

namespace gpubridge::node {

struct folder_request {
  /// --state-dir and --data-dir; either may be empty.
  std::filesystem::path state_dir;
  std::filesystem::path data_dir;
  bool has_grains = false;
  /// The node's own.
  std::string address;
  store_location store;
};

/// Finds the cluster's state folder, or founds it, and proves that it goes with the store and that
/// the other members see the same one. A refusal changes no file. A node without grains has a
/// folder only if it names one. It blocks.
result<actors::state_folder> share_state_folder(net::store& shared, const folder_request& wanted,
                                                const net::remote_store::dialer& dial);

} // namespace gpubridge::node
