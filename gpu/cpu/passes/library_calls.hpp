#pragma once

#include <functional>

#include "gpu/cpu/passes/kernel.hpp"

namespace gpubridge::gpu::cpu {

/// If the runtime provides the callee, appends the instructions that ask for it and gives true.
/// `locate` turns each of the call's parameters into its local address.
bool append_library_call(kernel& code, const ptx::instruction& call,
                         const std::function<void(ptx::operand&)>& locate);

} // namespace gpubridge::gpu::cpu
