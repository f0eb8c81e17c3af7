#pragma once

#include <memory>

#include "cluster/runtime/actor.hpp"

namespace gpubridge::net {

/// A mailbox that honours `run_if_idle`, and leaves all else to the actor `scheduled`. On a short
/// command's path, waking a scheduler thread takes longer than all the work. Many strands may share
/// a pool as `scheduled`, if none of them is closed.
std::shared_ptr<mailbox> make_strand(std::shared_ptr<mailbox> scheduled);

/// Whether this thread is running a strand's task.
bool is_in_strand();

} // namespace gpubridge::net
