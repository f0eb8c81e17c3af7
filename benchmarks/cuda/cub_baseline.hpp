#pragma once

#include <cstddef>

#include <cuda.h>

/// Work on `count` floats, in the current context.
struct cub_job {
  CUdeviceptr values = 0;
  int count = 0;
  CUdeviceptr out = 0;
  CUdeviceptr scratch = 0;
  std::size_t scratch_bytes = 0;
  CUstream stream = nullptr;
};

// Each only enqueues. It returns null, or why it could not.
extern "C" {

/// Gives one float.
const char* enqueue_cub_sum(cub_job job);
/// Gives the sum and the sum of squares, as two doubles. That is the quickest way to a variance,
/// though it loses digits around a large mean.
const char* enqueue_cub_variance(cub_job job);
/// Gives the inclusive sums as doubles, as `sharded::scan` does.
const char* enqueue_cub_scan(cub_job job);
/// Gives `2 * x + 1` for each, as floats.
const char* enqueue_cub_map(cub_job job);
}
