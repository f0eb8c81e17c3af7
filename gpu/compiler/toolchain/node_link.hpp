#pragma once

// A worker program's side of worker_protocol.hpp. The functions that return an int give the
// program's exit status.

#include <functional>

#include "gpu/compiler/toolchain/build_steps.hpp"

namespace gpubridge::gpu::compiler {

/// Tells whoever ran the program by hand what to run instead.
int refuse_manual_start();

/// Ties the process to its node, and bounds what its end can cost the machine.
void limit_own_harm();

/// Tells the node why this worker cannot compile.
int refuse_jobs(const error& cause);

/// Greets the node, and builds and times its jobs until it hangs up.
int serve_jobs(
    const result<void>& confined,
    const std::function<compile_result<compiled_code>(const messages::compile_job&)>& build);

} // namespace gpubridge::gpu::compiler
