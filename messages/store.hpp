#pragma once

// What a node asks of the cluster store. Keys and values are any bytes.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpubridge::messages {

/// A point in the store's history; later ones are greater. Never 0.
using revision = std::int64_t;
/// Never 0.
using lease_id = std::int64_t;

struct store_entry {
  std::string key;
  std::string value;
  revision changed = 0;
  revision created = 0;
};

struct store_condition {
  std::string key;
  /// 0 where the key must be absent.
  revision changed = 0;
};

struct store_change {
  std::string key;
  /// Nothing removes the key.
  std::optional<std::string> value{};
  /// The key ends with this lease. If that has ended, the transaction fails with
  /// `errc::superseded`.
  lease_id lease = 0;
  /// The store may remove the key as soon as it loses its connection to the writer.
  bool is_transient = false;
};

/// The first `limit` keys from `from` on that are less than `to`. Neither is empty.
struct store_range {
  std::string from;
  std::string to;
  /// At least 1.
  std::uint32_t limit = 1;
};

/// Makes all the changes, each to another key, if all the conditions hold. Either way it then
/// reads. Answered with `store_view`.
struct transaction {
  std::vector<store_condition> conditions{};
  std::vector<store_change> changes{};
  std::vector<std::string> reads{};
  std::vector<std::string> prefixes{};
  std::vector<store_range> ranges{};
};

struct store_view {
  bool applied = false;
  /// That of the changes, if any were made.
  revision at = 0;
  /// The `reads` that exist, and then the keys under each prefix and in each range, sorted.
  std::vector<store_entry> entries{};

  const store_entry* find(std::string_view key) const {
    for (const auto& entry : entries) {
      if (entry.key == key) {
        return &entry;
      }
    }
    return nullptr;
  }
};

/// Answered with `lease_status`.
struct lease_request {
  enum class action : std::uint8_t { grant, renew, revoke };

  action wanted = action::grant;
  lease_id id = 0;
  /// For a grant: the least that the lease lasts from now, and from each renewal.
  std::chrono::milliseconds lifetime{};
};

struct lease_status {
  /// 0 if the lease has ended.
  lease_id id = 0;
};

/// Answered with a `store_view` of the prefix, at the latest when a key under it has changed after
/// `after`. Asking again from the view's revision misses nothing, whatever broke in between.
struct watch_request {
  std::string prefix;
  revision after = 0;
};

} // namespace gpubridge::messages
