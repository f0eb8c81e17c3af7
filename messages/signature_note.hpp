#pragma once

#include <string_view>

namespace gpubridge::messages {

/// Starts a line of PTX that records the types of an `extern "C"` kernel. The symbol of a C++
/// function follows, which has the kernel's unqualified name and its parameters.
inline constexpr std::string_view signature_note = "// gpubridge signature ";

} // namespace gpubridge::messages
