#pragma once

// The CPU device translates a source of several kernels in two steps. The program's own job gives
// its PTX, its variables and a description of each kernel. A further job translates one kernel from
// the part of that PTX that it needs, and is cached like any other.

#include <cstddef>

#include "messages/compile_job.hpp"

namespace gpubridge::messages {

/// Null if `code.binary` holds `code.kernels[index]`, or if that was refused.
const deferred_kernel* find_deferred(const compiled_code& code, std::size_t index);

/// Its result is for `gpu::device::load_deferred`.
compile_job job_for_deferred(const compiled_code& code, const deferred_kernel& kernel);

} // namespace gpubridge::messages
