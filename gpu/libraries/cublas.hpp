#pragma once

#include <mutex>

#include "gpu/libraries/cublas_entries.hpp"
#include "gpu/libraries/gemm_plan.hpp"

namespace gpubridge::gpu::libraries {

/// Matrix products on one GPU. Safe to use from any thread where its context is current.
class cublas {
public:
  /// Enqueues `plan`, which is not empty, on a CUstream.
  result<void> multiply(void* stream, const gemm_plan& plan);

private:
  result<void> open();
  result<void> check(int status, const char* action) const;

  /// The handle has one stream at a time.
  std::mutex mutex_;
  cublas_entries api_;
  /// Never destroyed, as that waits for every kernel on the GPU, and one may never end.
  void* handle_ = nullptr;
};

} // namespace gpubridge::gpu::libraries
