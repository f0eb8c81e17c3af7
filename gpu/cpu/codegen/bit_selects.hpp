#pragma once

#include <llvm-c/Types.h>

namespace gpubridge::gpu::cpu::codegen {

/// Works around a fault of LLVM 19 on AVX-512. Call it after optimising.
void fence_bit_selects(LLVMModuleRef module);

} // namespace gpubridge::gpu::cpu::codegen
