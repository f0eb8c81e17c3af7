#pragma once

#include <functional>

#include "node/simulation/file_system.hpp"
#include "os/disk.hpp"

namespace gpubridge::testing {

/// The shared file system as one run of one node sees it.
class machine_disk final : public os::disk {
public:
  machine_disk(file_system& shared, std::size_t machine) : shared_(shared), machine_(machine) {}

  /// Nothing can be made, and no file can grow.
  bool is_full = false;

  /// Calls `on_due` in place of the write that follows `count` more.
  void interrupt_after(unsigned count, std::function<void()> on_due);
  /// For a process that has died: all that it asks fails from now on, and it holds no folder.
  void detach();
  bool is_detached() const { return is_detached_; }

  // For SQLite, which writes within files. Each gives 0, or the number of the system's error.
  file_system::shared_entry find(const path& name) const;
  int create(const path& file, file_system::shared_entry& made);
  int write_at(const file_system::shared_entry& file, std::uint64_t offset, std::string_view data);
  int resize(const file_system::shared_entry& file, std::uint64_t size_bytes);
  int sync(const file_system::entry& changed);

  std::filesystem::file_type type_of(const path& name) override;
  os::folder_id id_of(const path& folder) override;
  result<std::vector<std::string>> list(const path& folder) override;
  result<std::string> read(const path& file, std::uint64_t max_bytes) override;
  result<void> write(const path& file, std::span<const std::byte> content) override;
  result<void> touch(const path& file) override;
  result<void> make_folder(const path& folder, std::filesystem::perms allowed) override;
  bool rename(const path& from, const path& to) override;
  void remove(const path& name) override;
  result<void> sync_folder(const path& folder) override;
  std::shared_ptr<void> hold(const path& folder) override;
  bool is_held(const path& folder) override;
  const char* sqlite_vfs() override;

private:
  /// Comes before each change.
  int admit(bool takes_room);
  int bind(const path& name, file_system::shared_entry target);
  int why_absent() const;

  file_system& shared_;
  const std::size_t machine_;
  bool is_detached_ = false;
  unsigned writes_left_ = 0;
  std::function<void()> on_due_;
  std::vector<std::shared_ptr<std::shared_ptr<void>>> holds_;
};

} // namespace gpubridge::testing
