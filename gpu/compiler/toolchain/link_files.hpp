#pragma once

#include "gpu/compiler/toolchain/build.hpp"
#include "gpu/compiler/toolchain/device_code.hpp"

namespace gpubridge::gpu::compiler {

/// Compiles each file of a program to PTX, and joins them into one module, within which the
/// assembler and the CPU device can inline across files.
compile_result<device_code> link_files(const messages::compile_job& job, const nvrtc& front_end);

} // namespace gpubridge::gpu::compiler
