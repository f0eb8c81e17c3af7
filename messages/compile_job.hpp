#pragma once

#include <string>
#include <vector>

#include <gpubridge/compiled_code.hpp>
#include <gpubridge/error.hpp>
#include <gpubridge/source.hpp>

namespace gpubridge::messages {

/// One unit of a compiler's work.
struct compile_job {
  source code;
  /// Template instances to generate, such as "ns::sum<float, 256>". Every other kernel of the
  /// source is built without being named.
  std::vector<std::string> instances;
  compile_target target;
  /// Whether the CPU device's translator may leave kernels to `compiled_code::deferred`.
  bool may_defer = false;
  /// The symbol of such a kernel, if the job is to translate just that. Only nodes make these jobs.
  std::string deferred_symbol{};
  /// The client has no nvcc that takes the source, so NVRTC may read it otherwise than nvcc would.
  bool is_last_resort = false;
};

/// Why a job gave no code.
struct compile_failure {
  error cause;
  std::vector<diagnostic> diagnostics{};
  /// The same job would compile as a last resort.
  bool has_last_resort = false;
};

} // namespace gpubridge::messages
