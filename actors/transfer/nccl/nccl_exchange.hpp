#pragma once

// A collective on NCCL, on its queue's own stream.
//
// The members agree that all are there, and then on the collective's place in their GPUs' lines.
// When its turn has come they open a communicator, unless all have the same one, and prove it on a
// pattern. After the collective they agree once more, so that each stays to hear of another's loss.
// A step that goes before then aborts its communicator, which ends NCCL's kernels.

#include <memory>

#include "actors/transfer/exchange_end.hpp"
#include "actors/transfer/nccl/communicators.hpp"

namespace gpubridge::actors {

/// It declines as routes.cpp says. `end` outlives it.
std::unique_ptr<lasting_step> start_nccl_exchange(const exchange_end& end, gpu::device& device,
                                                  communicators& known);

} // namespace gpubridge::actors
