#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "messages/codec.hpp"
#include "os/disk.hpp"

namespace gpubridge::node {

/// Where a cluster store is kept.
struct store_location {
  enum class medium : std::uint8_t {
    disk,
    etcd,
    /// As was asked for. `name` is then a temporary folder, if anything.
    memory,
    /// Memory, for want of a folder. `name` then says why there is none.
    nowhere,
  };

  static store_location of_folder(medium kind, const std::filesystem::path& folder);

  /// Whether the store may still be there, as far as this machine can tell.
  bool may_remain() const;
  bool is_same(const store_location& other) const;
  std::string describe() const;

  medium kind = medium::nowhere;
  /// The absolute path of the data folder, or etcd's cluster id and the prefix.
  std::string name{};
  std::string host{};
  os::folder_id folder{};
  /// The executable that has it open.
  std::string program{};
};

} // namespace gpubridge::node
