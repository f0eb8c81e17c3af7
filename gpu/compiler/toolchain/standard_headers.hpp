#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpubridge/source.hpp>

namespace gpubridge::gpu::compiler {

/// The header that declares what nvcc gives a source without being asked, such as `INFINITY`.
inline constexpr std::string_view implicit_header_name = "gpubridge_implicit.h";

/// The header that completes the overloads of the math functions.
inline constexpr std::string_view overloads_header_name = "gpubridge_overloads.h";

/// What that header puts before the names of the functions that it replaces.
inline constexpr std::string_view replaced_function_prefix = "__as_nvcc_";

/// Stand-ins for the standard library. `std` sees all of libcu++, or with `only_names_in` just the
/// common names that this source mentions, which `using namespace std` cannot make ambiguous.
std::vector<header> standard_headers(const source* only_names_in);

/// What NVRTC is to read in place of a header of the toolkit that would contradict the stand-ins.
std::optional<std::string> amended_toolkit_header(const std::filesystem::path& file,
                                                  int nvrtc_version);

/// Whether including the implicit header may make `identifier` known.
bool is_implicitly_declared(std::string_view identifier);

/// The stand-in that defines `macro`, if nvcc defines that without being asked.
std::optional<std::string_view> header_of_implicit_macro(std::string_view macro);

} // namespace gpubridge::gpu::compiler
