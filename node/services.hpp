#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "actors/compile/kernel_cache.hpp"
#include "actors/device/device_grain.hpp"
#include "actors/grains/runtime.hpp"
#include "actors/transfer/file_agent.hpp"
#include "cluster/membership.hpp"
#include "cluster/runtime/runtime.hpp"
#include "cluster/store/embedded_store.hpp"
#include "os/clock.hpp"

namespace gpubridge::node {

/// The parts of a node that are no actors, and so last only while it runs.
struct lent_parts {
  actors::grain_runtime& grains;
  /// Null unless this node holds the cluster store.
  net::embedded_store* store = nullptr;
};

/// The addresses of a node's actors, and the facts that decide what it accepts.
struct services {
  node_info self;
  node_limits limits;
  net::actor_ref<net::membership> membership;
  net::actor_ref<actors::kernel_cache> cache;
  net::actor_ref<actors::compiler_pool> pool;
  net::actor_ref<actors::file_agent> files;
  std::vector<net::actor_ref<actors::device_grain>> devices;
  /// Held only briefly, as a node that stops waits for it to expire.
  std::weak_ptr<lent_parts> lent;
  /// The address of the other node that holds the cluster store, if any.
  std::string store_holder;
  std::shared_ptr<actors::trace_collector> traces;
  std::chrono::steady_clock::time_point started_at = os::now();
  /// Those that came over a socket.
  std::shared_ptr<std::atomic<std::uint64_t>> connections =
      std::make_shared<std::atomic<std::uint64_t>>();
  /// The I/O thread, without which the node is deaf.
  std::optional<net::actor_ref<net::socket_broker>> broker{};
};

} // namespace gpubridge::node
