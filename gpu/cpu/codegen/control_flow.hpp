#pragma once

#include <llvm-c/Types.h>

#include "gpu/cpu/codegen/entry_point.hpp"
#include "gpu/cpu/codegen/routines.hpp"

namespace gpubridge::gpu::cpu::codegen {

/// Fills in `function`, which is an `abi::warp_function`. Where the result says that it runs the
/// block, it is fit only for the turns of `emit_entry_point`: it always parks in the first group.
/// `add_function` makes the segments and routines of a long kernel.
emitted_function emit_warp_function(LLVMValueRef function, const kernel& code,
                                    abi::warp_layout layout, const function_maker& add_function);

} // namespace gpubridge::gpu::cpu::codegen
