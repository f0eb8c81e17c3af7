#pragma once

#include <gpubridge/queue.hpp>

namespace gpubridge::client {

/// As `queue::share`, for memory that the receiver will only read or that the giver drops.
shared_buffer offer(const queue_state& commands, const any_buffer& memory,
                    std::chrono::milliseconds keep_for);

} // namespace gpubridge::client
