#pragma once

// What the stand-in's launches and kernel nodes share. The machine's lock is held.

#include <optional>

#include "tests/gpu/cuda/stand_in/machine.hpp"

namespace gpubridge::test::stand_in {

struct kernel_call {
  CUfunction function = nullptr;
  extent grid;
  extent block;
  unsigned shared_bytes = 0;
  /// As an attribute gives it.
  std::optional<extent> cluster{};
  /// Back to back.
  bytes arguments{};
};

/// Copies the arguments into `call`, and checks all but its cluster.
CUresult complete_call(kernel_call& call, void* const* arguments, void* const* extra);

/// Checks the cluster too, and gives the task for `enqueue`.
CUresult make_task(const kernel_call& call, std::function<gpu::operation()>& task);

} // namespace gpubridge::test::stand_in
