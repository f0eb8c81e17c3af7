#pragma once

// What this process may use of its machine.

#include <cstdint>
#include <string>

namespace gpubridge::gpu::cpu {

std::uint64_t page_bytes();

/// As its maker calls it; empty where the system does not say.
std::string processor_model();

} // namespace gpubridge::gpu::cpu
