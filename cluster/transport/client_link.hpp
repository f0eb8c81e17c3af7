#pragma once

#include <functional>
#include <memory>

#include "cluster/transport/link.hpp"

namespace gpubridge::net {

/// An application's link to a node, which outlasts a pause of this process, as at a breakpoint.
///
/// It opens with `messages::client_greeting`, and holds all else until the node has sent that back.
/// Until then a node drops a silent peer like any stranger. So if that happens during a pause, it
/// dials again, and nothing is lost or sent twice. `dial` makes a socket link, not yet started.
std::shared_ptr<link> make_client_link(std::function<std::shared_ptr<link>()> dial);

} // namespace gpubridge::net
