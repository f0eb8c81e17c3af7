#pragma once

// The steps of a build that every language has.

#include "messages/linked_files.hpp"

namespace gpubridge::gpu::compiler {

using messages::compile_result;
using messages::give_up;

/// Whether it is text, and in a language that the target speaks.
result<void> check_source(const source& code, const compile_target& target);

/// Code with only what the job itself says.
compiled_code blank_code(const messages::compile_job& job);

/// A target that cannot keep the option check_bounds must not seem to.
void refuse_unchecked_kernels(compiled_code& built);

/// Whether every kernel keeps the option min_block_size.
result<void> check_block_size(const compiled_code& built);

} // namespace gpubridge::gpu::compiler
