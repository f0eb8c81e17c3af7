#pragma once

#include <cstdint>

namespace gpubridge::gpu {

/// What `ulimit -v` and `ulimit -d` leave to this process. Both count what is merely reserved.
struct mapping_room {
  std::uint64_t unused_bytes = UINT64_MAX;
  /// The same, less a quarter of the limit, which is for the heap.
  std::uint64_t spare_bytes = UINT64_MAX;
};

mapping_room measure_mapping_room();

} // namespace gpubridge::gpu
