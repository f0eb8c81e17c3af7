#pragma once

// Threads that wait for nvcc, so that neither an actor nor a caller has to. There is one for each
// run, up to the number of cores, and none while there is no run. Safe to use from any thread.

#include <functional>
#include <stop_token>

#include <gpubridge/error.hpp>

namespace gpubridge::client {

struct nvcc_task {
  /// Blocks, and ends soon once a stop is requested.
  std::function<void()> work;
  /// Follows on the same thread, unless the process is ending.
  std::function<void()> report;
  std::stop_source stop;
};

/// Fails with `overloaded` where too many wait.
result<void> start_nvcc_task(nvcc_task task);

/// For a process that is ending: stops all tasks, and waits a moment until they have removed their
/// folders. `exit` does this by itself.
void end_nvcc_tasks();

} // namespace gpubridge::client
