#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpubridge::client {

/// The operand of an `#include` or a `__has_include`.
struct include_site {
  std::size_t offset = 0;
  /// `"a.h"`, `<a.h>` or the name of a macro.
  std::string operand;
};

/// A macro that stands for one token, which may be a header's name or another macro.
struct simple_macro {
  std::string name;
  std::string value;
};

/// A sign that a file needs a host compiler.
struct host_code {
  /// "main()", "a <<<...>>> launch".
  std::string what;
  std::size_t line = 0;
  /// False where the preprocessor may remove it, or NVRTC may get by.
  bool certain = false;
};

/// What a file shows without being preprocessed. Of conditionals only `#if 0` is understood, since
/// the rest depend on the target, which is not known yet; both of their branches count.
struct outline {
  std::vector<include_site> includes;
  std::vector<simple_macro> macros;
  std::optional<host_code> host;
  /// Whether device code launches kernels.
  bool launches_children = false;
  /// Whether a directive asks if NVRTC is the compiler.
  bool knows_nvrtc = false;
};

outline outline_of(std::string_view text);

} // namespace gpubridge::client
