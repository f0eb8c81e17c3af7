#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "cluster/store/store.hpp"

namespace gpubridge::net {

class store_guard;

struct etcd_settings {
  /// Each is http://HOST:PORT or https://HOST:PORT.
  std::vector<std::string> endpoints{};
  /// Put before each key, so that clusters can share one etcd.
  std::string prefix = "gpubridge/";
  /// PEM files. Without the first, the system's authorities are trusted.
  std::filesystem::path authority{};
  std::filesystem::path certificate{};
  std::filesystem::path key{};
  /// Others need its history, so it is never compacted or defragmented from here.
  bool is_shared = false;
};

/// The cluster store in etcd. Only the settings are checked here; nothing is connected yet. With a
/// `guard`, each request has an effect only on the store that this knows.
result<std::unique_ptr<store>> open_etcd_store(etcd_settings settings,
                                               std::shared_ptr<store_guard> guard = {});

/// The id that etcd's members share, and that a copy restored on other members lacks. It blocks.
result<std::uint64_t> etcd_cluster_id(etcd_settings settings);

} // namespace gpubridge::net
