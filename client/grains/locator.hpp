#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "client/session/connection.hpp"

namespace gpubridge::client {

class cluster_state;

/// Where a grain takes calls.
struct grain_place {
  std::shared_ptr<connection> node;
  messages::grain_ticket ticket;
  std::uint64_t message_limit_bytes = 0;
  /// As in `messages::grain_location`.
  std::optional<error> rollback{};
  messages::store_stamp stamp{};
};

struct search_failure {
  error cause;
  /// Another member may do better than the one that was asked first.
  bool blames_first_node = false;
};

/// Follows the nodes' directions to a grain. Safe to use from any thread.
class grain_locator : public std::enable_shared_from_this<grain_locator> {
public:
  using outcome = tl::expected<grain_place, search_failure>;

  struct search {
    messages::locate_grain wanted;
    /// Picks the member to ask first; 0 is the one that the client follows.
    unsigned detour = 0;
    /// On any thread, or before `find` returns.
    std::function<void(outcome)> done;
    unsigned hops = 0;
  };

  explicit grain_locator(std::weak_ptr<cluster_state> owner) : owner_(std::move(owner)) {}

  /// Null once the client has gone.
  std::shared_ptr<cluster_state> owner() const { return owner_.lock(); }

  void find(search next);
  /// Later searches fail on a store that has not been through `stamp`.
  void note(const messages::store_stamp& stamp);
  /// The latest that was noted.
  messages::store_stamp stamp();

private:
  struct outage {
    error cause;
    std::chrono::steady_clock::time_point until;
  };

  void start_waiting(std::unique_lock<std::mutex>& lock);
  void begin(search current);
  void ask(search current, const node_info& member);
  void on_answer(search current, const std::shared_ptr<connection>& node, std::uint64_t incarnation,
                 result<messages::grain_location> found);
  void give_up(const search& current, error cause);
  void finish(const search& current, outcome found);

  const std::weak_ptr<cluster_state> owner_;
  std::mutex mutex_;
  std::deque<search> waiting_;
  std::size_t under_way_ = 0;
  bool is_starting_ = false;
  messages::store_stamp stamp_;
  /// By incarnation. The directory names a dead node until its lease has run out, and all its
  /// grains' callers would dial it.
  std::map<std::uint64_t, outage> outages_;
};

} // namespace gpubridge::client
