#pragma once

// Takes a grain's named buffers into a snapshot by commands on its own queue, so that its next
// call need not wait: small ones are read, and for a checkpoint large ones are copied within the
// device. The save then reads the copies at its own pace.

#include <gpubridge/task.hpp>

#include "actors/grains/commands/grain_queue.hpp"
#include "actors/grains/saving/grain_state.hpp"
#include "actors/grains/saving/named_buffers.hpp"

namespace gpubridge::actors {

enum class save_purpose : std::uint8_t {
  checkpoint,
  /// Under `saving::every_call`.
  answer,
  // These read every buffer, whatever the commands say of it.
  request,
  departure,
  /// The same when its node stops, and so for good.
  stop,
};

/// Whether some of them would go into files.
bool has_large_buffers(const named_buffers& buffers);

/// Fills in all of `into` that concerns buffers. It waits only for a checkpoint or a departure, and
/// never for the grain's queue.
task<void> capture_buffers(grain_snapshot& into, const named_buffers& buffers,
                           grain_queue& commands, const grain_state& last, save_purpose purpose);

} // namespace gpubridge::actors
