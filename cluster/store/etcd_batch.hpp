#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "cluster/store/store.hpp"

namespace gpubridge::net {

/// Transactions that can share one request to etcd, which tests all their conditions before it
/// makes any change.
class etcd_batch {
public:
  bool admits(const messages::transaction& next) const;
  void add(messages::transaction next, store::handler<messages::store_view> done);

  /// It is one transaction, with enough steps to be worth a request of its own.
  bool is_large() const;
  /// Whether it matters which of the two comes first.
  bool conflicts_with(const etcd_batch& other) const;
  /// Roughly what it adds to etcd's history.
  std::size_t history_bytes() const;

  std::vector<messages::transaction> wanted;
  std::vector<store::handler<messages::store_view>> handlers;

private:
  bool changes_what_is_read(const messages::transaction& other) const;
  bool affects(const messages::transaction& other) const;

  /// By key: the places of its transaction and of its change.
  std::unordered_map<std::string, std::pair<std::size_t, std::size_t>> changed_;
  std::size_t size_bytes_ = 0;
};

} // namespace gpubridge::net
