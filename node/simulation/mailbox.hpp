#pragma once

#include <memory>

#include "cluster/runtime/actor.hpp"
#include "node/simulation/process.hpp"

namespace gpubridge::testing {

/// An actor whose turns are events of `owner`.
std::shared_ptr<net::mailbox> make_mailbox(std::shared_ptr<process> owner);

} // namespace gpubridge::testing
