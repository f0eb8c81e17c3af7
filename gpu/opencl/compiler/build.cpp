#include "gpu/opencl/compiler/build.hpp"

#include <fmt/core.h>

#include "gpu/compiler/toolchain/compiler_log.hpp"
#include "gpu/opencl/compiler/build_log.hpp"
#include "gpu/opencl/compiler/describe.hpp"
#include "gpu/opencl/compiler/inputs.hpp"
#include "gpu/opencl/program_image.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::opencl {
namespace {

using compiler::give_up;

constexpr std::size_t max_quoted_log_bytes = 4000;

struct attempt {
  owned<cl_program> program;
  cl_int status = CL_SUCCESS;
};

attempt compile(const std::string& text, const std::string& flags, const toolchain& tools) {
  attempt made;
  const char* start = text.c_str();
  made.program.reset(clCreateProgramWithSource(tools.context, 1, &start, nullptr, &made.status));
  if (made.program) {
    made.status =
        clBuildProgram(made.program.get(), 1, &tools.device, flags.c_str(), nullptr, nullptr);
  }
  return made;
}

/// A log without an error in a known form, such as the linker's, is quoted as it is.
error explain(const source& code, cl_int status, std::string_view log,
              const std::vector<diagnostic>& diagnostics) {
  auto message = code.name + " did not compile:";
  for (const auto& each : diagnostics) {
    message += '\n' + compiler::to_string(each);
  }
  if (std::ranges::count(diagnostics, severity::error, &diagnostic::level) == 0) {
    message +=
        fmt::format("\n{} ({})", trimmed(log.substr(0, max_quoted_log_bytes)), describe(status));
  }
  return {errc::compile_failed, std::move(message)};
}

result<bytes> binary_of(cl_program program, const source& code) {
  bytes binary(query_value<std::size_t>(clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES));
  std::byte* start = binary.data();
  if (binary.empty() || clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof start,
                                         static_cast<void*>(&start), nullptr) != CL_SUCCESS) {
    return fail(errc::compile_failed, "the OpenCL driver gave no binary for " + code.name);
  }
  return binary;
}

} // namespace

compiler::compile_result<compiled_code> build(const messages::compile_job& job,
                                              const toolchain& tools) {
  const auto inputs = compiler::check_source(job.code, job.target).and_then([&] {
    return prepare_inputs(job.code, tools.header_dir);
  });
  if (!inputs) {
    return give_up(inputs.error());
  }
  const auto [program, status] = compile(inputs->text, inputs->flags, tools);
  const auto log =
      query_text(clGetProgramBuildInfo, program.get(), tools.device, CL_PROGRAM_BUILD_LOG);
  compiled_code built = compiler::blank_code(job);
  built.diagnostics = read_build_log(log);
  if (status != CL_SUCCESS) {
    return give_up(explain(job.code, status, log, built.diagnostics), built.diagnostics);
  }

  const auto rebuild = [&](const std::string& appendix) {
    auto again = compile(inputs->text + '\n' + appendix, inputs->flags + " -w", tools);
    return again.status == CL_SUCCESS ? std::move(again.program) : nullptr;
  };
  program_image image;
  for (auto& kernel : describe_kernels(program.get(), tools.device, rebuild)) {
    built.kernels.push_back(std::move(kernel.info));
    image.local_parameters.push_back(kernel.local_parameter);
  }
  auto binary = compiler::check_block_size(built).and_then(
      [&, handle = program.get()] { return binary_of(handle, job.code); });
  if (!binary) {
    return give_up(binary.error(), std::move(built.diagnostics));
  }
  compiler::refuse_unchecked_kernels(built);
  image.driver_binary = std::move(*binary);
  built.binary = messages::encode(image);
  return built;
}

} // namespace gpubridge::gpu::opencl
