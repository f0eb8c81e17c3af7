#pragma once

#include <string>
#include <string_view>

#include "gpu/compiler/toolchain/nvrtc.hpp"

namespace gpubridge::gpu::compiler {

/// PTX lacks the types of an `extern "C"` kernel's parameters, and those of most variables. This
/// gives lines to add to `ptx` that record them, as messages/signature_note.hpp describes.
///
/// `work` is the request that made `ptx`. Its front end runs again if there is anything to record.
std::string type_notes(const nvrtc& front_end, const nvrtc::request& work, std::string_view ptx);

} // namespace gpubridge::gpu::compiler
