#pragma once

#include <cstddef>

#include <cuda.h>

inline constexpr int cub_row_length = 4096;
/// Keys are from 0 to this, less one.
inline constexpr int cub_key_count = 1000;

/// Work on `count` floats, in the current context.
struct cub_job {
  CUdeviceptr values = 0;
  int count = 0;
  CUdeviceptr out = 0;
  CUdeviceptr scratch = 0;
  std::size_t scratch_bytes = 0;
  CUstream stream = nullptr;
  /// An `int` for each value, and room for as many `int`s and floats again.
  CUdeviceptr keys = 0;
  CUdeviceptr sorted = 0;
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
/// Gives a float for each row.
const char* enqueue_cub_row_sums(cub_job job);
/// Gives a float for each key. CUB reduces runs of equal keys, so it sorts them first.
const char* enqueue_cub_sums_by_key(cub_job job);
}
