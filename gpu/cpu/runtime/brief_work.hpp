#pragma once

#include <span>

#include "gpu/device.hpp"

namespace gpubridge::gpu::cpu {

/// Whether these are sure to end sooner than another thread could be woken for them, and need no
/// large stack: small transfers, and small launches of kernels without loops.
bool is_brief(std::span<const operation> work);
bool is_brief(const launch_operation& launch);

} // namespace gpubridge::gpu::cpu
