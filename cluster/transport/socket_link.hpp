#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "cluster/runtime/runtime.hpp"
#include "cluster/transport/link.hpp"

// Links over TCP. Each side sends a heartbeat twice a second, so that a frozen or vanished peer
// ends the link as surely as a closed one. Only a peer that has greeted as a client may be silent:
// its link lasts until its host has not answered for twelve times the limit.

namespace gpubridge::net {

namespace tls {
class credentials;
}

/// With these, a link speaks mutual TLS and nothing else.
using shared_credentials = std::shared_ptr<const tls::credentials>;

/// A link that connects once it is started, and holds what is sent until then. It closes with
/// `errc::unreachable` if the node never answers, and later with `errc::node_lost`.
std::shared_ptr<link> dial(const actor_ref<socket_broker>& broker, std::string address,
                           std::chrono::milliseconds silence_limit,
                           shared_credentials credentials = {});

/// Gives `accept` a link to start, on the I/O thread, for each connection to `listener`
/// that has greeted.
void serve(const actor_ref<socket_broker>& broker, os::unique_fd listener,
           std::chrono::milliseconds silence_limit, std::uint64_t max_message_bytes,
           std::function<void(std::shared_ptr<link>)> accept, shared_credentials credentials = {});

} // namespace gpubridge::net
