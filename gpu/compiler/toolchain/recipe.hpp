#pragma once

// A source is first compiled with what costs little and decides its meaning. What else nvcc would
// have given it is added only when an error asks for it: given always, it would slow every compile,
// and clash with sources that define `uint64_t` for themselves because NVRTC does not.
//
// A source that still fails may have been written for NVRTC's own ways. Where the errors point to
// one of those, it is allowed at a last attempt, with a warning.

#include <string>
#include <string_view>
#include <vector>

#include "gpu/compiler/toolchain/compiler_log.hpp"
#include "gpu/compiler/toolchain/headers.hpp"
#include "gpu/compiler/toolchain/nvrtc.hpp"
#include "messages/compile_job.hpp"

namespace gpubridge::gpu::compiler {

/// What one run of NVRTC gets beyond the job's own options.
struct recipe {
  std::string architecture;
  dialect spoken{};
  bool implicit_header = false;
  bool relocatable = false;
  bool line_info = false;
  bool optimized_debug = false;
  bool instances = true;

  friend bool operator==(const recipe&, const recipe&) = default;
};

struct attempt {
  nvrtc::output made;
  compiler_log log;
};

attempt run(const messages::compile_job& job, const nvrtc& front_end, const recipe& how);

/// The recipe with all that the errors of `failed` ask for.
recipe amended(recipe how, const messages::compile_job& job, const attempt& failed);

/// The recipe with those of NVRTC's own ways that could get past the errors of `failed`.
recipe conceded(recipe how, const source& code, const attempt& failed);

/// For each way in which `spoken` is not nvcc's, a phrase that says so.
std::vector<std::string_view> departures_of(const dialect& spoken);

std::string_view last_quoted(std::string_view message);

/// The identifier that an error finds undeclared; empty for any other diagnostic.
std::string_view missing_name(const diagnostic& problem);

bool is_launch(const diagnostic& problem);
bool has_main(std::string_view text);

} // namespace gpubridge::gpu::compiler
