#pragma once

#include <algorithm>

#include "cluster/store/history.hpp"
#include "messages/grains.hpp"

namespace gpubridge::actors {

/// Holds callers' stamps against what this node last read of the cluster store's history.
class store_check {
public:
  explicit store_check(bool is_in_memory) : is_in_memory_(is_in_memory) {}

  /// With a read of `keys::history`.
  result<void> learn(const messages::store_view& view);
  /// The store has come to that revision.
  void note(messages::revision reached) { latest_ = std::max(latest_, reached); }

  /// Whether the store is known to have all that the caller has seen. If not, only a read that
  /// began after its request can tell.
  bool passes(const messages::store_stamp& seen) const;
  /// Whether no read could make it pass.
  bool rules_out(const messages::store_stamp& seen) const;
  /// For a stamp that does not pass after such a read, or is ruled out.
  error refusal_of(const messages::store_stamp& seen) const;

  /// Names the store, after `learn`. It has no revision, since a ticket shows nothing of a grain.
  messages::store_stamp for_tickets() const { return {id_, 0, is_in_memory_}; }

private:
  const bool is_in_memory_;
  /// 0 until the first read.
  std::uint64_t id_ = 0;
  net::store_history history_;
  messages::revision latest_ = 0;
};

} // namespace gpubridge::actors
