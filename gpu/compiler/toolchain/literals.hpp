#pragma once

#include <string>
#include <string_view>

namespace gpubridge::gpu::compiler {

/// nvcc reads and writes literals as UTF-8, and NVRTC as Latin-1. This gives a text with the same
/// lines, which means to NVRTC what `text` does to nvcc. A literal that is not UTF-8 is an error
/// for both, where it is used.
std::string with_plain_literals(std::string_view text);

/// NVRTC's log for such a text, with that error in its right words.
std::string with_literal_errors(std::string log);

} // namespace gpubridge::gpu::compiler
