#include "client/grains/route_table.hpp"

namespace gpubridge::client {

std::shared_ptr<grain_route> route_table::route_to(const caller_identity& caller,
                                                   const std::string& type,
                                                   const std::string& key) {
  auto name = type + "/" + key;
  const auto sound = messages::check_grain_name(type, key);
  const std::scoped_lock lock(mutex_);
  if (!sound || closed_by_) {
    return std::make_shared<grain_route>(context_, std::move(name),
                                         sound ? closed_by_ : sound.error());
  }
  if (const auto known = routes_.find({caller.number, name}); known != routes_.end()) {
    known->second->use_for(caller);
    return known->second;
  }
  if (routes_.size() >= prune_at_) {
    prune();
  }
  const auto seen = take_mark({caller.number, name});
  auto made = std::make_shared<grain_route>(context_, std::move(name), std::nullopt, seen);
  made->use_for(caller);
  routes_.emplace(route_key{caller.number, made->name()}, made);
  return made;
}

void route_table::prune() {
  if (marks_.size() >= kept_marks) {
    older_marks_ = std::exchange(marks_, {});
  }
  std::erase_if(routes_, [this](const auto& entry) {
    const auto seen = entry.second.use_count() == 1 ? entry.second->last_seen() : std::nullopt;
    if (seen && *seen != messages::change_mark{}) {
      marks_.insert_or_assign(route_hash{}(entry.first), *seen);
    }
    return seen.has_value();
  });
  prune_at_ = std::max(cached_routes, 2 * routes_.size());
}

messages::change_mark route_table::take_mark(const route_key& key) {
  for (auto* const table : {&marks_, &older_marks_}) {
    if (const auto found = table->extract(route_hash{}(key))) {
      return found.mapped();
    }
  }
  return {};
}

void route_table::close(const error& cause) {
  std::unique_lock lock(mutex_);
  closed_by_ = cause;
  const auto routes = std::exchange(routes_, {});
  lock.unlock();
  for (const auto& [key, route] : routes) {
    route->close(cause);
  }
}

} // namespace gpubridge::client
