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

/// One request for them all. None may change a key that a later one names.
std::string write_transactions(std::span<const messages::transaction> batch,
                               const std::string& prefix);
result<std::vector<messages::store_view>> read_views(std::string_view answer, std::size_t count,
                                                     const std::string& prefix);

std::string write_lease_request(const messages::lease_request& wanted);
result<messages::lease_status> read_lease_status(std::string_view answer);

/// Of any answer: the Raft term, which grows with each election.
result<std::int64_t> read_term(std::string_view answer);

std::string write_watch(const messages::watch_request& wanted, const std::string& prefix);

} // namespace gpubridge::net::etcd
