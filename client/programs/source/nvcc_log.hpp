#pragma once

#include <string>
#include <vector>

#include <gpubridge/compiled_code.hpp>

namespace gpubridge::client {

struct nvcc_log {
  std::vector<diagnostic> diagnostics;
  /// As printed, but for the host compiler's excerpts, which it reads from any file that a `#line`
  /// names.
  std::string text;
};

nvcc_log read_nvcc_log(const std::string& printed);

/// Lines of PTX that carry the warnings among `diagnostics` to the compiled code.
std::string notes_for_warnings(const std::vector<diagnostic>& diagnostics);

} // namespace gpubridge::client
