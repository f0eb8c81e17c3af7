#pragma once

// What we use of cuBLAS 12 and 13. The build needs only NVRTC of the toolkit, so it is declared
// here, with `int` for the enumerations. A test holds it to cublas_api.h.

namespace gpubridge::gpu::libraries {

struct cublas_entries {
  enum : int {
    success = 0,
    allocation_failed = 3,
    /// `cublasOperation_t`, in the order of `transpose`.
    op_n = 0,
    /// `cudaDataType`.
    r_32f = 0,
    r_64f = 1,
    r_16f = 2,
    c_32f = 4,
    c_64f = 5,
    r_16bf = 14,
    compute_32f = 68,
    compute_64f = 70,
    default_algorithm = -1,
    disallow_reduced_precision_reduction = 16,
  };

  int (*create)(void** handle) = nullptr;
  int (*set_math_mode)(void* handle, int mode) = nullptr;
  int (*set_stream)(void* handle, void* stream) = nullptr;
  const char* (*status_name)(int status) = nullptr;
  int (*gemm)(void* handle, int transpose_a, int transpose_b, int m, int n, int k,
              const void* alpha, const void* a, int a_type, int lda, long long stride_a,
              const void* b, int b_type, int ldb, long long stride_b, const void* beta, void* c,
              int c_type, int ldc, long long stride_c, int batch, int compute_type,
              int algorithm) = nullptr;
};

} // namespace gpubridge::gpu::libraries

/// Each member, with its symbol.
#define GPUBRIDGE_CUBLAS_FUNCTIONS(X)                                                              \
  X(create, cublasCreate_v2)                                                                       \
  X(set_math_mode, cublasSetMathMode)                                                              \
  X(set_stream, cublasSetStream_v2)                                                                \
  X(status_name, cublasGetStatusName)                                                              \
  X(gemm, cublasGemmStridedBatchedEx)
