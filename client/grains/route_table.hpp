#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "client/grains/route.hpp"

namespace gpubridge::client {

/// Each caller's one route to each grain, which is also its cache of the directory. Safe to use
/// from any thread.
class route_table {
public:
  route_table(std::weak_ptr<cluster_state> owner, const client_options& options)
      : context_(std::make_shared<route_context>(std::move(owner), options)) {}

  std::shared_ptr<grain_route> route_to(const caller_identity& caller, const std::string& type,
                                        const std::string& key);

  grain_locator& locator() const { return *context_->locator; }
  work_tally& work() const { return context_->work; }

  void close(const error& cause);

private:
  /// Up to this many are kept with no handle and no call.
  static constexpr std::size_t cached_routes = 65'536;
  /// Of the routes that were dropped, at least this many leave their marks.
  static constexpr std::size_t kept_marks = 1'000'000;
  /// The caller, and the route's own name.
  using route_key = std::pair<std::size_t, std::string_view>;
  struct route_hash {
    std::size_t operator()(const route_key& key) const {
      return (key.first * 31) + std::hash<std::string_view>{}(key.second);
    }
  };
  /// By the hash of the route's key.
  using mark_table = std::unordered_map<std::size_t, messages::change_mark>;

  void prune();
  messages::change_mark take_mark(const route_key& key);

  const std::shared_ptr<route_context> context_;
  std::mutex mutex_;
  std::unordered_map<route_key, std::shared_ptr<grain_route>, route_hash> routes_;
  mark_table marks_;
  mark_table older_marks_;
  std::size_t prune_at_ = cached_routes;
  std::optional<error> closed_by_;
};

} // namespace gpubridge::client
