#pragma once

#include <memory>
#include <string>

#include <gpubridge/cluster.hpp>

#include "client/session/cluster_state.hpp"

namespace gpubridge::client {

/// The cluster at `address`, once it has given its member list or failed to. `machinery` is what
/// its links run on; it is destroyed after the last handle and future, and never on a thread that
/// runs actors.
cluster open_cluster(cluster_state::dialer dial, std::string address, const client_options& options,
                     std::shared_ptr<void> machinery);

/// A cluster on which all work fails with `cause`.
cluster failed_cluster(error cause);

/// For what an actor may not wait for: runs `task` on a thread that the process waits for at its
/// exit. What `task` holds may be kept long after it has run.
void run_in_background(std::function<void()> task);

} // namespace gpubridge::client
