#pragma once

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <vector>

namespace gpubridge::os {

inline std::optional<std::filesystem::path> path_from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional<std::filesystem::path>(value)
                                            : std::nullopt;
}

/// Where NVRTC and nvcc are looked for: the roots of CUDA Toolkits, in order.
struct toolkit_places {
  toolkit_places() {
    for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
      if (const auto root = path_from_environment(variable)) {
        named.push_back(*root);
      }
    }
    if (const auto root = path_from_environment("CONDA_PREFIX")) {
      usual.push_back(*root);
    }
  }

  /// Where it is set, no other counts.
  std::optional<std::filesystem::path> only = path_from_environment("GPUBRIDGE_CUDA_ROOT");
  std::vector<std::filesystem::path> named;
  std::vector<std::filesystem::path> usual{"/usr/local/cuda"};
};

} // namespace gpubridge::os
