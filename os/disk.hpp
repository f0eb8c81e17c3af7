#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <gpubridge/error.hpp>

namespace gpubridge::os {

/// What a folder keeps when it is renamed or mounted elsewhere, and what a copy of it lacks.
struct folder_id {
  bool is_same(const folder_id& other) const;

  std::uint64_t inode = 0;
  /// 0 where the file system does not tell.
  std::int64_t born_ns = 0;
};

/// Where a node keeps what must last: the store's folder, and the state folder. A name that is
/// made, changed or removed outlasts a power cut only once its folder is synced. Calls block.
class disk {
public:
  using path = std::filesystem::path;

  /// The machine's own, or that of the simulation.
  static disk& current();

  disk() = default;
  disk(const disk&) = delete;
  disk& operator=(const disk&) = delete;
  virtual ~disk() = default;

  /// `not_found` for a name that is absent, and `none` if that cannot be told.
  virtual std::filesystem::file_type type_of(const path& name) = 0;
  /// All zeros where there is no such folder.
  virtual folder_id id_of(const path& folder) = 0;
  virtual result<std::vector<std::string>> list(const path& folder) = 0;
  virtual result<std::string> read(const path& file, std::uint64_t max_bytes) = 0;

  /// The file appears whole or not at all, and its content is synced.
  virtual result<void> write(const path& file, std::span<const std::byte> content) = 0;
  /// An empty file, unless there is one.
  virtual result<void> touch(const path& file) = 0;
  /// Within a folder that exists. It is no failure if it is there already.
  virtual result<void> make_folder(const path& folder, std::filesystem::perms allowed) = 0;
  /// Within one folder.
  virtual bool rename(const path& from, const path& to) = 0;
  /// A file or an empty folder. What cannot be removed stays.
  virtual void remove(const path& name) = 0;
  virtual result<void> sync_folder(const path& folder) = 0;

  /// While the result and its process live, `is_held` is true for all.
  virtual std::shared_ptr<void> hold(const path& folder) = 0;
  virtual bool is_held(const path& folder) = 0;

  /// What SQLite is to open its files with; null for its default.
  virtual const char* sqlite_vfs() = 0;

  bool exists(const path& name) {
    return std::filesystem::exists(std::filesystem::file_status(type_of(name)));
  }
  bool is_folder(const path& name) {
    return type_of(name) == std::filesystem::file_type::directory;
  }
  /// Makes what is missing of the path, so that it outlasts a power cut.
  result<void> make_folders(const path& folder,
                            std::filesystem::perms allowed = std::filesystem::perms::all);
};

} // namespace gpubridge::os
