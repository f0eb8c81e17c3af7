#pragma once

#include <string>
#include <string_view>

#include <gpubridge/compiled_code.hpp>

namespace gpubridge::gpu::compiler {

/// To nvcc, the attribute in `struct s { ... } __attribute__((packed))` is the struct's, and to
/// NVRTC it is not. This moves such attributes before the name, and keeps the lines.
std::string with_leading_attributes(std::string_view text);

/// Whether a warning says that NVRTC passed over something that may change a layout or a value.
bool shows_ignored_meaning(const diagnostic& warning);

} // namespace gpubridge::gpu::compiler
