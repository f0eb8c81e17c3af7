#pragma once

#include <string>
#include <string_view>

#include "gpu/compiler/toolchain/nvrtc.hpp"

namespace gpubridge::gpu::compiler {

/// The symbol of an `extern "C"` kernel has no types. This gives lines to add to `ptx` that record
/// them, each with the symbol of a C++ function that has the kernel's name and parameters.
///
/// `work` is the request that made `ptx`. Its front end runs again if there is such a kernel.
std::string c_signature_notes(const nvrtc& front_end, const nvrtc::request& work,
                              std::string_view ptx);

} // namespace gpubridge::gpu::compiler
