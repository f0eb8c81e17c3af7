#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "messages/codec.hpp"

namespace gpubridge::gpu::opencl {

/// What `compiled_code::binary` encodes for an OpenCL target.
struct program_image {
  bytes driver_binary;
  /// For each kernel, the position of the `__local` pointer that gets the dynamic shared memory. A
  /// driver need not say anything of the parameters of a program that it loads from a binary.
  std::vector<std::optional<std::uint32_t>> local_parameters;
};

} // namespace gpubridge::gpu::opencl
