#pragma once

#include <filesystem>
#include <vector>

#include "os/child_process.hpp"

namespace gpubridge::os {

/// Where NVRTC and nvcc are looked for: the roots of CUDA Toolkits, in order.
struct toolkit_places {
  toolkit_places() {
    for (const char* name : {"CUDA_HOME", "CUDA_PATH"}) {
      if (const auto root = variable(name); !root.empty()) {
        named.emplace_back(root);
      }
    }
    if (const auto root = variable("CONDA_PREFIX"); !root.empty()) {
      usual.emplace_back(root);
    }
  }

  /// Unless it is empty, no other counts.
  std::filesystem::path only = variable("GPUBRIDGE_CUDA_ROOT");
  std::vector<std::filesystem::path> named;
  std::vector<std::filesystem::path> usual{"/usr/local/cuda"};
};

} // namespace gpubridge::os
