#pragma once

// A backup on disk. Each file is in the envelope of os/sealed.hpp, and no file's name comes from a
// grain's.
//
//   manifest         a `backup_manifest`, which has the checksum of each file of grains
//   grains-000001    some `backed_up_grain`s, each with the checksums of its parts
//   part-CHECKSUM    a part of a large buffer or of large fields
//
// It is written in a hidden folder beside its own, which is renamed once all is on the disk.

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/error.hpp>

#include "os/unique_fd.hpp"

namespace gpubridge::client {

// These two are stored, so they grow only at their ends.

struct backed_up_grain {
  /// "TYPE/KEY".
  std::string name{};
  /// As the cluster store had it.
  std::string record{};
  std::vector<std::string> parts{};
  bool has_reminders = false;
};

struct backup_manifest {
  std::vector<std::string> grain_files{};
};

/// Its calls block. It removes what it has written, unless that is committed.
class backup_writer {
public:
  /// It also removes what a writer that was killed has left.
  static result<backup_writer> create(const std::filesystem::path& folder);
  /// For a process that is about to end while another of its threads has a writer for `folder`.
  static void abandon(const std::filesystem::path& folder);

  backup_writer(backup_writer&&) noexcept = default;
  backup_writer& operator=(backup_writer&&) = delete;
  ~backup_writer();

  /// Gives its checksum.
  result<std::string> add_part(std::span<const std::byte> content);
  result<void> add(backed_up_grain grain);
  /// Gives the size of all the files.
  result<std::uint64_t> commit();

private:
  backup_writer() = default;
  result<void> write(const std::string& name, const std::string& sealed);
  result<void> write_grains();

  std::filesystem::path target_;
  std::filesystem::path draft_;
  /// Locks the draft, until that is committed.
  os::unique_fd lock_;
  backup_manifest manifest_;
  std::vector<backed_up_grain> unwritten_;
  std::size_t unwritten_bytes_ = 0;
  std::uint64_t size_bytes_ = 0;
};

/// Its calls block. A failure names the file, and is `errc::corrupt` where that is missing, damaged
/// or cut off.
class backup_reader {
public:
  static result<backup_reader> open(const std::filesystem::path& folder);

  std::size_t grain_files() const { return manifest_.grain_files.size(); }
  result<std::vector<backed_up_grain>> grains_in(std::size_t file) const;
  result<shared_bytes> part(const std::string& checksum) const;

private:
  std::filesystem::path folder_;
  backup_manifest manifest_;
};

} // namespace gpubridge::client
