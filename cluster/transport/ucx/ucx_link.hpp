#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "cluster/transport/socket_link.hpp"

// Links that wrap a socket link, not yet started, and move the data of its large writes and reads
// over UCX. Messages keep their order. Where UCX cannot start or connect, they log why and leave
// all to the socket; once it has carried data, its failure closes the link.

namespace gpubridge::net::ucx {

/// A node's end.
std::shared_ptr<link> offering(std::shared_ptr<link> socket, actor_ref<socket_broker> broker,
                               std::chrono::milliseconds silence_limit,
                               std::uint64_t max_message_bytes);

/// A client's end. It starts UCX at its first large transfer, if the node has offered it.
std::shared_ptr<link> accepting(std::shared_ptr<link> socket, actor_ref<socket_broker> broker,
                                std::chrono::milliseconds silence_limit);

/// `net::dial` `with_shared_memory`, made `accepting`.
std::shared_ptr<link> dial(const actor_ref<socket_broker>& broker, std::string address,
                           std::chrono::milliseconds silence_limit,
                           shared_credentials credentials = {});

} // namespace gpubridge::net::ucx
