#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <gpubridge/error.hpp>
#include <gpubridge/source.hpp>

namespace gpubridge::gpu::compiler {

/// Fails with `invalid_argument`, naming the option.
result<void> check_options(const compile_options& options);

/// What the options ask of NVRTC's front end. Defines and headers are not among it.
std::vector<std::string> front_end_flags(const compile_options& options, bool for_cpu);

/// What they ask of the assembler, in a spelling that both NVRTC and nvJitLink take.
std::vector<std::string> assembler_flags(const compile_options& options);

bool asks_for_relocatable_code(const compile_options& options);

/// Whether warnings are to be dropped. NVRTC is not told, as some show that nvcc is needed.
bool asks_for_silence(const compile_options& options);

} // namespace gpubridge::gpu::compiler
