#pragma once

// What an operator does with grains, whatever their types. docs/grain-admin.md is its manual.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/cluster.hpp>
#include <gpubridge/dtype.hpp>

namespace gpubridge {

/// A grain that is active, saved or both.
struct grain_summary {
  std::string type{};
  std::string key{};
  /// The address of the node that runs it; empty unless it is active.
  std::string node{};
  bool is_saved = false;
  /// Of its last save, with its files.
  std::uint64_t size_bytes = 0;
  /// Why its last save cannot be read; empty if it can. A listing looks at no files.
  std::string damage{};
};

struct grain_query {
  /// Empty for all types.
  std::string type{};
  /// The `next` of the page before.
  std::string after{};
  /// At least 1. A page has at most 10,000.
  std::uint32_t limit = 1000;
};

struct grain_page {
  /// In the order of the bytes of "TYPE/KEY". There may be few or none before the last page.
  std::vector<grain_summary> grains{};
  /// Empty on the last page.
  std::string next{};
};

struct saved_buffer_info {
  std::string name{};
  dtype type = dtype::opaque;
  std::uint64_t size_bytes = 0;
  /// 0 for one that is kept in the record.
  std::uint32_t files = 0;
};

struct saved_reminder_info {
  std::string name{};
  std::string method{};
  std::chrono::system_clock::time_point due{};
  /// 0 for only once.
  std::chrono::milliseconds every{};
  /// How many of its runs in a row have failed.
  std::uint32_t failures = 0;
};

/// A grain's last save. Of a damaged one it has what could be read.
struct grain_details {
  grain_summary summary{};
  /// The activation has answered calls whose changes the save lacks.
  bool has_unsaved_changes = false;
  /// That of its record; 0 where there is none to be read.
  std::uint32_t format = 0;
  /// For `from_cbor`. Empty where none are saved.
  bytes fields{};
  std::vector<saved_buffer_info> buffers{};
  std::vector<saved_reminder_info> reminders{};
};

enum class grain_order : std::uint8_t { busiest, largest };

struct top_options {
  grain_order order = grain_order::busiest;
  /// From 1 to 10,000.
  std::uint32_t count = 20;
};

struct grain_activity {
  std::string type{};
  std::string key{};
  std::string node{};
  /// Its time on the host and the device, in seconds a second. Both are over the last 3 s.
  double load = 0;
  double calls_per_second = 0;
  /// Of its named buffers.
  std::uint64_t buffer_bytes = 0;
};

struct backup_summary {
  std::uint64_t grains = 0;
  std::uint64_t size_bytes = 0;
  /// The damaged grains, which the backup lacks.
  std::uint64_t damaged = 0;
  /// Names the first hundred of those, and the grains whose latest changes were not saved in time.
  std::vector<std::string> warnings{};
};

struct restore_options {
  /// Whether a grain that the cluster already has goes back to the backup. Otherwise it is kept.
  bool replaces = false;
};

struct restore_summary {
  std::uint64_t restored = 0;
  /// The cluster had these as the backup has them.
  std::uint64_t unchanged = 0;
  /// The cluster had these in another state, and has kept that.
  std::uint64_t kept = 0;
  /// The first hundred of those, as "TYPE/KEY".
  std::vector<std::string> first_kept{};
};

/// As `connect`, but with TLS it shows node.pem and node.key of `client_options::tls_dir`.
cluster connect_as_operator(const std::string& address, const client_options& options = {});

/// Looks at a cluster's grains, moves and deletes them, and backs them up.
/// With TLS, all but `list`, `top` and `move` give `errc::not_trusted` unless the connection has a
/// node's certificate.
class grain_admin {
public:
  /// `patience` is how long each step is tried again while nodes or the store are out of reach.
  explicit grain_admin(cluster client,
                       std::chrono::milliseconds patience = client_options{}.grain_patience)
      : client_(std::move(client)), patience_(patience) {}

  /// A grain that exists all the while is on exactly one page.
  future<grain_page> list(grain_query query = {}) const;

  /// Has an active grain take a checkpoint first, if its policy has any, and checks all the files.
  /// Fails with `errc::invalid_argument` for a grain that is neither active nor saved.
  future<grain_details> show(const std::string& type, const std::string& key) const;

  /// Ends its activation with no hook and no save, and removes its record, files, reminders and
  /// subscriptions. False if it had none of those.
  future<bool> erase(const std::string& type, const std::string& key) const;

  /// Moves it to the node at that address, or activates it there; see docs/moving.md. It has the
  /// client's own `grain_patience`.
  future<void> move(const std::string& type, const std::string& key,
                    const std::string& address) const;

  /// Among the active grains.
  future<std::vector<grain_activity>> top(top_options options = {}) const;

  /// Blocks. `folder` must be new or empty, and appears whole or not at all.
  result<backup_summary> backup(const std::filesystem::path& folder) const;

  /// Blocks. It checks all of the backup first, and may be run again if it fails later.
  result<restore_summary> restore(const std::filesystem::path& folder,
                                  restore_options options = {}) const;

private:
  cluster client_;
  std::chrono::milliseconds patience_;
};

} // namespace gpubridge
