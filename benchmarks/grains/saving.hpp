#pragma once

namespace gpubridge::bench {

/// What the saving policies cost: in calls, in a stop, and on the disk.
void checkpoints();
void stops();
void commits();

} // namespace gpubridge::bench
