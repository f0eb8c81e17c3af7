#pragma once

#include <vector>

#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "messages/observation.hpp"
#include "tests/support/check.hpp"

namespace gpubridge::test {

/// Of each member, since each simulated process has counts and a log of its own.
inline std::vector<messages::node_statistics> statistics_of(const cluster& nodes) {
  std::vector<messages::node_statistics> all;
  for (const auto& member : must(nodes.nodes().get())) {
    all.push_back(must(client::handle_access::state(nodes)
                           ->connection_to(member)
                           ->ask_for<messages::node_statistics>(messages::query_statistics{})
                           .get()));
  }
  return all;
}

} // namespace gpubridge::test
