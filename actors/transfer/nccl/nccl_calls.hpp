#pragma once

#include <vector>

#include "actors/transfer/exchange_end.hpp"
#include "gpu/libraries/nccl.hpp"

namespace gpubridge::actors {

/// Why NCCL would give another result than the host, beyond the last bits; empty if it would not.
std::string nccl_objection(const exchange_end& end);

/// One member's calls, which form a group. An `all_to_all` sends from `source`.
std::vector<gpu::libraries::nccl_call> nccl_calls_of(const exchange_end& end, void* source);

} // namespace gpubridge::actors
