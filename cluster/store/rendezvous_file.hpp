#pragma once

// The file on a shared disk that names a cluster's first node.
//
//   10.0.0.5:7400
//   gpubridge rendezvous 1 INCARNATION HOSTNAME
//
// The incarnation tells that run of the node from whatever listens at its address later.
//
// NFS and Lustre may be mounted without locks, or with locks that only one machine sees. So the
// file is changed with `link`, which the server grants to one caller. A missing file is linked into
// place. To replace a record, a node links its own as FILE.after-INCARNATION, sees that the file
// still has that incarnation, and renames its link over it. Only the holder of that link can change
// the file from that record, so of all who try, one succeeds.
//
// All of this blocks for as long as the disk does.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include <gpubridge/error.hpp>

namespace gpubridge::net {

/// Goes before the path, where a client is given the file in place of HOST:PORT.
inline constexpr std::string_view rendezvous_scheme = "file:";

/// The PATH of file:PATH. Nothing for HOST:PORT, even if the host is called "file".
std::optional<std::filesystem::path> rendezvous_path(std::string_view address);

struct rendezvous_record {
  std::string address{};
  /// 0 for an empty file, as `mktemp` makes it.
  std::uint64_t incarnation = 0;
  std::string host_name{};
};

struct rendezvous_state {
  rendezvous_record record{};
  /// By the disk's clock, so they are only compared with their earlier values.
  std::chrono::nanoseconds touched_by_first{};
  std::chrono::nanoseconds touched_by_any{};
};

/// Nothing if there is no file. One with other content gives `errc::invalid_argument`.
result<std::optional<rendezvous_state>> read_rendezvous(const std::filesystem::path& file);

/// Tries to put `own` in place of the record of the incarnation `replaced`, or of no file. Reading
/// the file then tells who has won. Another node's attempt that has not ended after `patience` is
/// finished for it.
result<void> propose_rendezvous(const std::filesystem::path& file,
                                std::optional<std::uint64_t> replaced, const rendezvous_record& own,
                                std::chrono::milliseconds patience);

/// Shows that the cluster lives, and whether its first node does.
result<void> touch_rendezvous(const std::filesystem::path& file, bool is_first);

} // namespace gpubridge::net
