#pragma once

#include <memory>

#include "cluster/runtime/actor.hpp"
#include "cluster/store/store.hpp"
#include "cluster/store/tables.hpp"

namespace gpubridge::net {

/// The cluster store in SQLite, inside the first node. Its handlers never run before the call
/// returns.
///
/// Other nodes' leases outlive a restart, and then start their full lifetime again: their holders
/// could not renew them meanwhile, and nobody could take their place.
class embedded_store final : public store {
public:
  /// `inbox` waits for the disk.
  embedded_store(std::shared_ptr<mailbox> inbox, std::unique_ptr<store_tables> tables);
  ~embedded_store() override;

  void run(messages::transaction wanted, handler<messages::store_view> done) override {
    serve(0, std::move(wanted), std::move(done));
  }
  void lease(messages::lease_request wanted, handler<messages::lease_status> done) override {
    serve(0, wanted, std::move(done));
  }
  void watch(messages::watch_request wanted, handler<messages::store_view> done) override {
    serve(0, std::move(wanted), std::move(done));
  }

  // The same for another node.
  void serve(session_id asker, messages::transaction wanted, handler<messages::store_view> done);
  void serve(session_id asker, messages::lease_request wanted,
             handler<messages::lease_status> done);
  void serve(session_id asker, messages::watch_request wanted, handler<messages::store_view> done);

  /// Drops its watches and transient keys.
  void end_session(session_id asker);

private:
  class engine;

  std::unique_ptr<actor<engine>> engine_;
};

} // namespace gpubridge::net
