#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include <gpubridge/source.hpp>

namespace gpubridge::gpu::compiler {

/// The header to include before the source: it holds the math overloads and the defines.
inline constexpr std::string_view prelude_name = "(defines)";

/// In which respects NVRTC is made to act as nvcc does.
struct dialect {
  /// `int64_t` is `long`.
  bool nvcc_types = true;
  /// The math functions have C++'s overloads.
  bool nvcc_functions = true;
  /// A test for a macro such as `M_PI` or `__linux__`, or for a system header, finds it.
  bool nvcc_macros = true;
  /// A `-std` before C++17 is kept to.
  bool older_standard = true;
  /// Whether `std` sees all of libcu++, or just its common names.
  bool whole_library = true;

  friend bool operator==(const dialect&, const dialect&) = default;
};

/// All that NVRTC finds in memory: the source's headers, stand-ins for the standard ones, and the
/// prelude. `search_path` holds the toolkit's headers.
std::vector<header> headers_for(const source& code, const dialect& spoken,
                                const std::vector<std::filesystem::path>& search_path);

/// Whether `dialect::nvcc_macros` makes a difference to a source.
bool tests_nvcc_macros(const source& code);

/// Whether a source asks `__has_include` for a header that only nvcc's machine can tell about.
bool seeks_unknown_header(const source& code,
                          const std::vector<std::filesystem::path>& search_path);

/// Whether a define, such as NDEBUG, is meant for the toolkit's headers. Others are kept from them.
bool is_for_toolkit(std::string_view define);

} // namespace gpubridge::gpu::compiler
