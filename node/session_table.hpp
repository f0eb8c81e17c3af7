#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "node/session.hpp"

namespace gpubridge::node {

/// Gives each new link a session, until it is closed. Safe to use from any thread.
class session_table {
public:
  void open(std::shared_ptr<const services> node) { node_ = std::move(node); }

  void accept(const std::shared_ptr<net::link>& client,
              actors::client_kind kind = actors::client_kind::other);
  std::shared_ptr<net::link> connect_locally(actors::client_kind kind = actors::client_kind::other);

  /// Whether a compile is under way for any client.
  bool has_work() const;

  /// For a drain, which would otherwise wait for the work of a client that is paused.
  void forbid_pauses() const;

  void tell_all(const messages::message& news) const;
  void close(const error& cause);

private:
  std::vector<std::shared_ptr<session>> sessions() const;

  std::shared_ptr<const services> node_;
  mutable std::mutex mutex_;
  std::vector<std::weak_ptr<session>> sessions_;
  net::session_id last_id_ = 0;
  std::optional<error> closed_by_;
};

} // namespace gpubridge::node
