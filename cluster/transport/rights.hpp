#pragma once

#include "messages/protocol.hpp"

namespace gpubridge::net {

/// Whether a client may send this; a new kind of message is refused until it is listed. What passes
/// only between nodes would let it change the members, the directory or saved state, or take part
/// in another's compile.
bool clients_may_send(const messages::message& incoming);

/// Whether it is an operator's request for saved state, which an application's link may carry only
/// if it has a node's certificate, or no TLS.
bool needs_node_certificate(const messages::message& incoming);

} // namespace gpubridge::net
