#pragma once

// An exchange goes by NCCL, by direct copies between GPUs, or through the host. The client says
// which of the first two its devices might take. The members try those in that order, agree on
// each, and note the reason for one that any of them cannot take.

#include <memory>

#include "actors/compile/code_source.hpp"
#include "actors/transfer/direct/direct_paths.hpp"
#include "actors/transfer/exchange_end.hpp"
#include "actors/transfer/nccl/communicators.hpp"

namespace gpubridge::actors {

/// What a GPU keeps for its fast paths. Used within its grain.
struct fast_routes {
  gpu::device& device;
  /// The incarnation of its node.
  std::uint64_t node = 0;
  direct_paths direct;
  /// Null unless the operator has asked for NCCL.
  std::unique_ptr<communicators> nccl;
};

/// `routes` is null on a device that has none. A vote always gives an `exchange`.
std::unique_ptr<lasting_step> start_exchange(exchange_end end, fast_routes* routes);

} // namespace gpubridge::actors
