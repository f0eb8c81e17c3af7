#pragma once

#include "gpu/cuda/module.hpp"

namespace gpubridge::test {

/// As if it had run very often, and in no time.
inline void trust(const gpu::launch_operation& launch) {
  for (int count = 0; count < 10'000; ++count) {
    gpu::cuda::time_of(launch).record(std::chrono::nanoseconds(1));
  }
}

} // namespace gpubridge::test
