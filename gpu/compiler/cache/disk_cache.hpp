#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <gpubridge/compiled_code.hpp>

#include "messages/protocol.hpp"
#include "os/file_cache.hpp"

namespace gpubridge::gpu::compiler {

using os::default_cache_dir;

/// Compiled code by id, in a folder that any number of threads and processes may share. Calls block
/// on the disk. A full or read-only disk only costs the caching.
class disk_cache {
public:
  disk_cache(std::filesystem::path folder, std::uint64_t capacity_bytes);

  /// Null on a miss. A damaged entry is dropped.
  std::shared_ptr<const compiled_code> find(const std::string& id) const;

  /// Publishes `code` under `code.id`, and drops the least recently used entries to make room.
  void store(const compiled_code& code) const;

  /// The most recently used first. Reads every entry.
  std::vector<messages::listed_code> list() const;

  /// Removes what any release has cached in the folder, and no other file.
  result<void> clear() const { return files_.clear(); }

private:
  os::file_cache files_;
};

} // namespace gpubridge::gpu::compiler
