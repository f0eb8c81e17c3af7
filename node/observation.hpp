#pragma once

// A session's part in messages/observation.hpp.

#include "node/services.hpp"

namespace gpubridge::node {

/// Has each actor fill in its own part. `respond` is called later.
void gather_statistics(const std::shared_ptr<const services>& node, net::responder respond);

/// Answers once each device has taken the commands that it was sent before.
void finish_trace(const std::shared_ptr<const services>& node, std::shared_ptr<net::link> client,
                  std::uint64_t id, net::responder respond);

} // namespace gpubridge::node
