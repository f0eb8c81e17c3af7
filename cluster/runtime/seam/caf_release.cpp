#include "cluster/runtime/seam/caf_release.hpp"

#include <caf/config.hpp>
#include <fmt/core.h>

namespace gpubridge::net {

std::string caf_release() {
  return fmt::format("{}.{}.{}", CAF_MAJOR_VERSION, CAF_MINOR_VERSION, CAF_PATCH_VERSION);
}

} // namespace gpubridge::net
