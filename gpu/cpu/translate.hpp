#pragma once

#include "messages/compile_job.hpp"

namespace gpubridge::gpu::cpu {

/// Translates `code.ptx` for the processor `code.target`, at `code.options.optimization`.
///
/// `code.kernels` and `code.variables` come in listed, by symbol. This sets `code.binary`, each
/// kernel's static shared memory, stack and thread limits as they are on the CPU device, and its
/// `unsupported` features by name. Such a kernel is left out of the binary and the rest still
/// run; only malformed PTX fails the whole translation.
result<void> translate(compiled_code& code);

/// The same for code that `job` has made. If the job allows it, a module of several kernels gets
/// `code.deferred` in place of their machine code. The job for one of those leaves `code` with that
/// kernel alone, and without PTX or variables.
result<void> translate_for(compiled_code& code, const messages::compile_job& job);

} // namespace gpubridge::gpu::cpu
