#include "gpu/compiler/toolchain/build_steps.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

result<void> check_source(const source& code, const compile_target& target) {
  if (trimmed(code.text).empty()) {
    return fail(errc::empty_source, code.name + " is empty");
  }
  if (code.written_in > language::binary) {
    return fail(errc::unsupported_language, code.name + " is in a language that is not known here");
  }
  if (target.is_opencl() != (code.written_in == language::opencl)) {
    return fail(
        errc::unsupported_language,
        target.is_opencl()
            ? code.name + " is not OpenCL C, which is all that an OpenCL device runs"
            : fmt::format("{} is OpenCL C, which needs an OpenCL device; the target {} runs "
                          "CUDA C++ and PTX",
                          code.name, target.architecture));
  }
  if (target.is_opencl() && !code.linked.empty()) {
    return fail(errc::unsupported, "OpenCL C files cannot be linked; include one in the other");
  }
  if (code.written_in == language::binary) {
    return {};
  }
  // The compiler would stop at a zero byte, and take what came before for the whole.
  const auto is_cut_short = [](std::string_view text) {
    return text.find_first_not_of('\0', text.find('\0')) != std::string_view::npos;
  };
  const auto& headers = code.options.headers;
  const auto damaged = std::ranges::find_if(headers, is_cut_short, &header::text);
  if (is_cut_short(code.text) || damaged != headers.end()) {
    return fail(errc::compile_failed,
                fmt::format("{} holds a zero byte, so it is not source text",
                            damaged != headers.end() ? damaged->name : code.name));
  }
  return {};
}

compiled_code blank_code(const messages::compile_job& job) {
  compiled_code built;
  built.name = job.code.name;
  built.target = job.target;
  built.options = job.code.options;
  for (auto& included : built.options.headers) {
    included.text.clear();
  }
  return built;
}

void refuse_unchecked_kernels(compiled_code& built) {
  if (built.options.check_bounds && !built.target.is_cpu()) {
    for (auto& kernel : built.kernels) {
      kernel.unsupported.emplace_back("bounds checks, which only the CPU device makes");
    }
  }
}

result<void> check_block_size(const compiled_code& built) {
  const auto wanted = built.options.min_block_size;
  for (const auto& kernel : built.kernels) {
    if (const auto limit = kernel.metadata.extended.thread_limit;
        limit < wanted && kernel.unsupported.empty()) {
      return fail(errc::compile_failed,
                  fmt::format("kernel '{}' of {} allows at most {} threads a block, and the option "
                              "min_block_size is {}",
                              kernel.name, built.name, limit, wanted));
    }
  }
  return {};
}

} // namespace gpubridge::gpu::compiler
