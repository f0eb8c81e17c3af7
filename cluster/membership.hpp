#pragma once

// Who is in the cluster.
//
// Each node keeps its own entry in the cluster store, under its lease, and watches them all. It
// pushes each change to the clients that asked it. A node that loses the store keeps serving with
// the list that it has, and puts its entry back when it can.
//
// The others log a node that goes without a drain. A drain can be over between two of their looks
// at the list, so the node also leaves its incarnation under "drained/", where it outlasts the
// lease.

#include <functional>
#include <map>
#include <memory>

#include "cluster/peers.hpp"
#include "cluster/runtime/actor.hpp"
#include "cluster/store/store.hpp"
#include "cluster/transport/channel.hpp"

namespace gpubridge::net {

/// Sends the one reply to a request. Any thread may call it, but not from within the delivery of
/// that request.
using responder = channel::reply_handler;

class membership {
public:
  membership(actor_ref<membership> self, peers& view, store& shared,
             std::uint64_t source_limit_bytes);

  /// Comes before `join`, and again with each later lease.
  void use_lease(messages::lease_id lease);
  void join(store::handler<void> done);

  /// Changes what the others know of this node.
  void amend(const std::function<void(node_info&)>& change);

  void on_list(session_id session, const std::shared_ptr<link>& subscriber,
               const responder& respond);
  void on_session_closed(session_id session) { subscribers_.erase(session); }
  /// Before the node closes its links. The others would then seem to leave, and a client that was
  /// told so would know of no node to go on with.
  void stop_publishing() { subscribers_.clear(); }

private:
  void announce();
  void on_announced(const result<messages::store_view>& view);
  void on_announcement_due();
  void watch();
  void on_watched(const result<messages::store_view>& view);
  void on_listed(const responder& respond, const result<messages::store_view>& view);
  void adopt(messages::store_view view);
  void log_if_lost(const node_info& gone);
  void publish(std::vector<node_info> members);
  messages::member_list current_list() const;

  actor_ref<membership> self_;
  peers& view_;
  store& store_;
  node_info own_;
  std::uint64_t source_limit_bytes_;
  std::map<session_id, std::shared_ptr<link>> subscribers_;

  store::handler<void> on_joined_;
  messages::lease_id lease_ = 0;
  messages::revision seen_ = 0;
  /// Of the last view that `watch` gave; 0 after a break.
  messages::revision watched_ = 0;
  bool has_joined_ = false;
  /// The store has `own_` as it is now, under `lease_`.
  bool is_listed_ = false;
  bool is_announcement_scheduled_ = false;
};

} // namespace gpubridge::net
