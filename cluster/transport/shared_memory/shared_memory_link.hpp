#pragma once

#include <memory>
#include <string>

#include "cluster/transport/link.hpp"

namespace gpubridge::net {

/// Wraps either end of a socket link, not yet started. Between two processes of one user on one
/// machine, the data of large transfers then goes through shared memory, and only the rest of their
/// messages through the socket. GPUBRIDGE_SHARED_MEMORY=off in either process keeps it from that.
std::shared_ptr<link> with_shared_memory(std::shared_ptr<link> socket);

/// Why a link of this process last had to do without; empty if none has.
std::string last_shared_memory_refusal();

} // namespace gpubridge::net
