#pragma once

#include "gpu/compiler/toolchain/build_steps.hpp"
#include "gpu/compiler/toolchain/linker.hpp"
#include "gpu/compiler/toolchain/nvrtc.hpp"

namespace gpubridge::gpu::compiler {

using cpu_translator = result<void> (*)(compiled_code&, const messages::compile_job&);

struct toolchain {
  nvrtc front_end;
  linker back_end;
  /// Null in the program that has no LLVM.
  cpu_translator translate;
};

/// Runs one job from start to end. The code lacks only its id and its times.
compile_result<compiled_code> build(const messages::compile_job& job, const toolchain& tools);

} // namespace gpubridge::gpu::compiler
