#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "actors/transfer/lasting_step.hpp"
#include "cluster/runtime/actor.hpp"
#include "cluster/transport/channel.hpp"

namespace gpubridge::actors {

/// One device's links to the nodes that it exchanges with, its own included. Each is opened at its
/// first use and then lasts. Bulk data on them never stands in front of the node's other requests.
/// Used within the device's grain.
class peer_links {
public:
  struct wiring {
    /// Of this node.
    messages::open_peer_link greeting;
    /// Makes a link, not yet started.
    std::function<std::shared_ptr<net::link>(const messages::device_address&)> dial;
  };

  /// Hears that the link to a node has opened, or of its loss.
  using listener = std::function<void(std::uint64_t incarnation, const result<void>&)>;

  peer_links(wiring given, resumer resume, listener on_change)
      : wiring_(std::move(given)), resume_(std::move(resume)), on_change_(std::move(on_change)) {}
  peer_links(const peer_links&) = delete;
  peer_links& operator=(const peer_links&) = delete;
  ~peer_links();

  /// Whether that node knows of the link, and so would notice its loss. Opens it if need be.
  bool is_open(const messages::device_address& to);

  /// It leaves with the next `flush`.
  void send(const messages::device_address& to, messages::exchange_note note);
  void flush();

  /// Calls `done` when an event of that device is reached, has failed or is out of reach.
  net::canceller await_event(const messages::device_address& source, messages::event_id event,
                             gpu::callback<void> done);

  /// From now on it opens none.
  void stop_dialling() { wiring_.dial = nullptr; }

private:
  struct peer {
    std::shared_ptr<net::channel> channel;
    bool is_open = false;
  };

  peer& peer_at(const messages::device_address& where);

  wiring wiring_;
  const resumer resume_;
  const listener on_change_;
  /// By the node's incarnation.
  std::map<std::uint64_t, std::shared_ptr<peer>> peers_;
  std::vector<std::shared_ptr<net::channel>> unflushed_;
};

} // namespace gpubridge::actors
