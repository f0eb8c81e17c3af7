#pragma once

#include <gpubridge/swarm.hpp>
#include <gpubridge/task.hpp>

#include "client/async/task_home.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge::client {

/// Runs `work` on the runtime's threads, also if a grain asks for it.
template <class T>
future<T> run_for(const swarm& own, task<T> work) {
  const task_home::scope anywhere(nullptr);
  return handle_access::anchored(start(std::move(work)), handle_access::anchor(own));
}

} // namespace gpubridge::client
