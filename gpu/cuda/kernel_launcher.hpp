#pragma once

#include <optional>
#include <vector>

#include "gpu/cuda/context.hpp"

namespace gpubridge::gpu::cuda {

/// Puts launches into the driver's terms. One thread uses it.
class kernel_launcher {
public:
  explicit kernel_launcher(context& gpu) : gpu_(gpu) {}

  result<void> launch(const launch_operation& launch, CUstream stream);

  /// It points into `launch` and into this object, until the next call.
  result<CUDA_KERNEL_NODE_PARAMS> describe(const launch_operation& launch);

private:
  result<void> encode(const tensor_argument& tensor, CUtensorMap& map, const kernel_info& kernel);

  context& gpu_;
  std::vector<void*> pointers_;
  std::vector<CUtensorMap> maps_;
};

/// Nothing where the driver need not be told of a cluster: there is none, or the kernel has its
/// own.
std::optional<CUlaunchAttribute> cluster_attribute(const launch_operation& launch);

} // namespace gpubridge::gpu::cuda
