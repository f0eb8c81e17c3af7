#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <gpubridge/metadata.hpp>

namespace gpubridge::gpu::compiler {

/// The name that the source gave a symbol, with a function's parameter types: "ns::f(float*, int)".
/// A symbol that is not mangled stays as it is.
std::string readable_name(std::string_view symbol);

/// The first part of a symbol's qualified name: "cub" for all that CUB defines. A symbol without
/// one, such as that of a string or a virtual table, stays as it is.
std::string_view outermost_name(std::string_view symbol);

/// Including CUB defines hundreds of variables, and cuRAND its tables. None is the user's business.
bool is_toolkit_symbol(std::string_view symbol);

/// "f" for the signature "ns::f<int>(int)".
std::string_view unqualified_name(std::string_view signature);

/// Adds to `parameters` the kinds and types that a signature from `readable_name` tells.
void add_parameter_types(std::vector<parameter>& parameters, std::string_view signature);

/// What a type such as "float const*" tells. A class may have its mangled name.
parameter parameter_named(std::string_view type);

} // namespace gpubridge::gpu::compiler
