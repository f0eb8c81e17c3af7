#pragma once

// PTX that the user never saw has line information, so that errors in it can name the user's lines.

#include <string>
#include <string_view>

#include "messages/compile_job.hpp"

namespace gpubridge::gpu::compiler {

bool has_own_lines(std::string_view ptx);

/// Moves the errors that the assembler or the CPU device found in `ptx` to where they came from.
messages::compile_failure at_own_lines(messages::compile_failure failure, std::string_view ptx,
                                       const std::string& name);

} // namespace gpubridge::gpu::compiler
