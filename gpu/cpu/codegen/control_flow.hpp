#pragma once

#include <functional>

#include <llvm-c/Types.h>

#include "gpu/cpu/codegen/entry_point.hpp"

namespace gpubridge::gpu::cpu::codegen {

/// Fills in `function`, which is an `abi::warp_function`. Where the result says that it runs the
/// block, it is fit only for the turns of `emit_entry_point`: it always parks in the first group.
/// `add_segment` makes a further function of that type, if the kernel has several segments.
emitted_function emit_warp_function(LLVMValueRef function, const kernel& code,
                                    abi::warp_layout layout,
                                    const std::function<LLVMValueRef()>& add_segment);

} // namespace gpubridge::gpu::cpu::codegen
