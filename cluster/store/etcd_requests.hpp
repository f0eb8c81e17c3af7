#pragma once

// The store's requests in the JSON of etcd's gateway, and its answers back. `prefix` goes before
// each key.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <gpubridge/error.hpp>

#include "messages/store.hpp"

namespace gpubridge::net::etcd {

/// A key that must have `value`, and must have changed at `changed` or later. A request with
/// changes writes it again, and so moves that revision on.
struct guard_key {
  std::string key;
  std::string value;
  messages::revision changed = 0;
};

struct outcomes {
  std::vector<messages::store_view> views{};
  /// False if the guard, or a condition beside it, did not hold.
  bool guard_held = true;
  /// In that case, the guard's key if it exists.
  std::optional<messages::store_entry> guard_entry{};
};

/// One request for them all. None may change a key that a later one names.
std::string write_transactions(std::span<const messages::transaction> batch,
                               const std::string& prefix, const std::optional<guard_key>& guard);
result<outcomes> read_outcomes(std::string_view answer, std::size_t count,
                               const std::string& prefix, const std::optional<guard_key>& guard);

std::string write_lease_request(const messages::lease_request& wanted);
result<messages::lease_status> read_lease_status(std::string_view answer);

/// Of any answer: the Raft term, which grows with each election.
result<std::int64_t> read_term(std::string_view answer);

std::string write_watch(const messages::watch_request& wanted, const std::string& prefix);

struct status {
  std::uint64_t cluster_id = 0;
  messages::revision revision = 0;
  std::size_t used_bytes = 0;
};

result<status> read_status(std::string_view answer);
std::string write_compaction(messages::revision before);
/// From a list of alarms: the members that have reached their quota.
result<std::vector<std::uint64_t>> read_full_members(std::string_view answer);
std::string write_disarming(std::uint64_t member);

} // namespace gpubridge::net::etcd
