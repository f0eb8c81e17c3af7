#pragma once

#include <filesystem>

#include "gpu/compiler/toolchain/build_steps.hpp"
#include "gpu/opencl/platform.hpp"

namespace gpubridge::gpu::opencl {

struct toolchain {
  cl_device_id device;
  cl_context context;
  /// Where a job's headers are written.
  std::filesystem::path header_dir;
};

/// Runs one job from start to end. The code lacks only its id and its times.
compiler::compile_result<compiled_code> build(const messages::compile_job& job,
                                              const toolchain& tools);

} // namespace gpubridge::gpu::opencl
