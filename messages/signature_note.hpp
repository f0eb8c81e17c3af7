#pragma once

#include <string_view>

namespace gpubridge::messages {

/// Starts a line of PTX that records the types of an `extern "C"` kernel. The symbol of a C++
/// function follows, which has the kernel's unqualified name and its parameters.
inline constexpr std::string_view signature_note = "// gpubridge signature ";

/// Starts a line of PTX that records a variable's symbol, and then its type without an array's
/// extents: "float const*". A class may be given by its mangled name.
inline constexpr std::string_view variable_note = "// gpubridge variable ";

} // namespace gpubridge::messages
