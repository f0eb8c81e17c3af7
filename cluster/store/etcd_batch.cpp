#include "cluster/store/etcd_batch.hpp"

#include <algorithm>

namespace gpubridge::net {

namespace {

using messages::transaction;

/// By default etcd takes 128 steps on any path through a request, and 1.5 MiB.
constexpr std::size_t max_transactions = 64;
constexpr std::size_t max_nested_steps = 32;
constexpr std::size_t max_bytes = 1 << 20;
/// For the prefix, and what etcd keeps beside each value.
constexpr std::size_t step_overhead_bytes = 128;

std::size_t steps_in(const transaction& each) {
  return std::max(each.conditions.size(), each.changes.size() + each.reads.size());
}

std::size_t size_of(const transaction& each) {
  std::size_t total = steps_in(each) * step_overhead_bytes;
  for (const auto& condition : each.conditions) {
    total += condition.key.size();
  }
  for (const auto& change : each.changes) {
    total += change.key.size() + (change.value ? change.value->size() : 0);
  }
  for (const auto& key : each.reads) {
    total += 2 * key.size(); // Whether the conditions hold or not.
  }
  return total;
}

bool may_be_nested(const transaction& each) {
  return each.prefixes.empty() && each.ranges.empty() && steps_in(each) <= max_nested_steps;
}

} // namespace

bool etcd_batch::admits(const transaction& next) const {
  const auto is_changed = [this](const auto& change) { return changed_.contains(change.key); };
  return wanted.empty() ||
         (wanted.size() < max_transactions && may_be_nested(wanted.front()) &&
          may_be_nested(next) && size_bytes_ + size_of(next) <= max_bytes &&
          !changes_what_is_read(next) && std::ranges::none_of(next.changes, is_changed));
}

void etcd_batch::add(transaction next, store::handler<messages::store_view> done) {
  size_bytes_ += size_of(next);
  for (std::size_t place = 0; const auto& change : next.changes) {
    changed_.try_emplace(change.key, wanted.size(), place++);
  }
  wanted.push_back(std::move(next));
  handlers.push_back(std::move(done));
}

bool etcd_batch::is_large() const {
  return steps_in(wanted.front()) > max_nested_steps;
}

bool etcd_batch::conflicts_with(const etcd_batch& other) const {
  return std::ranges::any_of(other.wanted, std::bind_front(&etcd_batch::affects, this)) ||
         std::ranges::any_of(wanted, std::bind_front(&etcd_batch::affects, &other));
}

std::size_t etcd_batch::history_bytes() const {
  return changed_.empty() ? 0 : size_bytes_;
}

bool etcd_batch::affects(const transaction& other) const {
  const auto is_changed_otherwise = [this](const messages::store_change& theirs) {
    const auto found = changed_.find(theirs.key);
    if (found == changed_.end()) {
      return false;
    }
    const auto& ours = wanted[found->second.first].changes[found->second.second];
    return ours.value != theirs.value || ours.lease != theirs.lease;
  };
  return changes_what_is_read(other) || std::ranges::any_of(other.changes, is_changed_otherwise);
}

bool etcd_batch::changes_what_is_read(const transaction& other) const {
  const auto is_changed = [this](const std::string& key) { return changed_.contains(key); };
  const auto has_changes = [this](const std::string& prefix) {
    return std::ranges::any_of(changed_,
                               [&](const auto& each) { return each.first.starts_with(prefix); });
  };
  const auto has_changes_within = [this](const messages::store_range& range) {
    return std::ranges::any_of(changed_, [&](const auto& each) {
      return each.first >= range.from && each.first < range.to;
    });
  };
  return std::ranges::any_of(other.conditions, is_changed, &messages::store_condition::key) ||
         std::ranges::any_of(other.reads, is_changed) ||
         std::ranges::any_of(other.prefixes, has_changes) ||
         std::ranges::any_of(other.ranges, has_changes_within);
}

} // namespace gpubridge::net
