// A stand-in for cuBLAS, on the stand-in driver. It has the prototypes of cublas_api.h, and refuses
// what cuBLAS's manual refuses. It multiplies on the host, by columns, after waiting for the
// stream. It is no evidence about the real library.

#include <algorithm>
#include <atomic>
#include <complex>
#include <type_traits>
#include <vector>

#include <cublas_v2.h>
#include <cuda.h>

#include <gpubridge/dtype.hpp>
#include <gpubridge/gemm_shape.hpp>

#include "gpu/libraries/cublas_entries.hpp"

namespace {

using ours = gpubridge::gpu::libraries::cublas_entries;
using number = std::complex<double>;

/// A type of cuBLAS's, as `cublas_entries` spells it.
template <class T>
using plain = std::conditional_t<
    std::is_enum_v<T> && sizeof(T) == sizeof(int), int,
    std::conditional_t<std::is_same_v<T, cublasHandle_t> || std::is_same_v<T, cudaStream_t>, void*,
                       std::conditional_t<std::is_same_v<T, cublasHandle_t*>, void**, T>>>;

template <class Result, class... Parameters>
auto as_plain(Result (*)(Parameters...)) -> plain<Result> (*)(plain<Parameters>...);

/// The header gives this one an inline overload, for an older way to name the compute type.
using gemm_prototype = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int,
                                          int, int, const void*, const void*, cudaDataType, int,
                                          long long, const void*, cudaDataType, int, long long,
                                          const void*, void*, cudaDataType, int, long long, int,
                                          cublasComputeType_t, cublasGemmAlgo_t);
[[maybe_unused]] auto as_plain(gemm_prototype entry) -> decltype(as_plain<>(entry)) {
  return nullptr;
}

#define GPUBRIDGE_CUBLAS_CHECK(member, symbol)                                                     \
  static_assert(std::is_same_v<decltype(ours::member), decltype(as_plain(symbol))>);
GPUBRIDGE_CUBLAS_FUNCTIONS(GPUBRIDGE_CUBLAS_CHECK)

constexpr bool same(int one, int other) {
  return one == other;
}

constexpr int op_for(gpubridge::transpose taken) {
  return ours::op_n + static_cast<int>(taken);
}

static_assert(same(ours::success, CUBLAS_STATUS_SUCCESS));
static_assert(same(ours::allocation_failed, CUBLAS_STATUS_ALLOC_FAILED));
static_assert(same(op_for(gpubridge::transpose::no), CUBLAS_OP_N));
static_assert(same(op_for(gpubridge::transpose::yes), CUBLAS_OP_T));
static_assert(same(op_for(gpubridge::transpose::conjugate), CUBLAS_OP_C));
static_assert(same(ours::r_16f, CUDA_R_16F) && same(ours::r_16bf, CUDA_R_16BF));
static_assert(same(ours::r_32f, CUDA_R_32F) && same(ours::r_64f, CUDA_R_64F));
static_assert(same(ours::c_32f, CUDA_C_32F) && same(ours::c_64f, CUDA_C_64F));
static_assert(same(ours::compute_32f, CUBLAS_COMPUTE_32F));
static_assert(same(ours::compute_64f, CUBLAS_COMPUTE_64F));
static_assert(same(ours::default_algorithm, CUBLAS_GEMM_DEFAULT));
static_assert(same(ours::disallow_reduced_precision_reduction,
                   CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));

/// Calls `visit` with a value of that type.
template <class Visit>
auto with_type(cudaDataType type, Visit visit) {
  switch (type) {
  case CUDA_R_16F: return visit(gpubridge::half{});
  case CUDA_R_16BF: return visit(gpubridge::bfloat16{});
  case CUDA_R_32F: return visit(float{});
  case CUDA_R_64F: return visit(double{});
  case CUDA_C_32F: return visit(std::complex<float>{});
  default: return visit(number{});
  }
}

number read(cudaDataType type, const void* from) {
  return with_type(type, [&]<class T>(T) {
    if constexpr (gpubridge::is_complex(gpubridge::dtype_of<T>)) {
      return number(*static_cast<const T*>(from));
    } else {
      return number(static_cast<double>(*static_cast<const T*>(from)));
    }
  });
}

void write(cudaDataType type, void* to, number value) {
  with_type(type, [&]<class T>(T) {
    if constexpr (gpubridge::is_complex(gpubridge::dtype_of<T>)) {
      *static_cast<T*>(to) = T(value);
    } else if constexpr (std::is_floating_point_v<T>) {
      *static_cast<T*>(to) = static_cast<T>(value.real());
    } else {
      *static_cast<T*>(to) = T::from(value.real());
    }
  });
}

/// One matrix, with `rows` and `columns` counted after its operation.
struct matrix {
  const void* first;
  cudaDataType type;
  cublasOperation_t operation;
  int rows;
  int columns;
  int leading;
  long long stride;
  std::vector<std::byte> copy{};

  std::size_t element_bytes() const {
    return with_type(type, [](auto value) { return sizeof(value); });
  }

  bool is_valid() const {
    return leading >= std::max(operation == CUBLAS_OP_N ? rows : columns, 1);
  }

  std::size_t offset_of(std::size_t row, std::size_t column) const {
    return element_bytes() *
           (operation == CUBLAS_OP_N ? row + (column * leading) : column + (row * leading));
  }

  CUdeviceptr address(int index) const {
    return reinterpret_cast<CUdeviceptr>(first) + (index * stride * element_bytes());
  }

  /// The driver refuses a range that leaves its allocation.
  bool fetch(int index, CUstream stream) {
    if (rows == 0 || columns == 0) {
      return true;
    }
    copy.resize(offset_of(rows - 1, columns - 1) + element_bytes());
    return cuMemcpyDtoHAsync(copy.data(), address(index), copy.size(), stream) == CUDA_SUCCESS &&
           cuStreamSynchronize(stream) == CUDA_SUCCESS;
  }

  number at(int row, int column) const {
    const auto value = read(type, &copy[offset_of(row, column)]);
    return operation == CUBLAS_OP_C ? std::conj(value) : value;
  }
};

bool is_supported(cudaDataType a, cudaDataType b, cudaDataType c, cublasComputeType_t compute) {
  const bool is_short = a == CUDA_R_16F || a == CUDA_R_16BF;
  const bool is_double = a == CUDA_R_64F || a == CUDA_C_64F;
  return a == b && (c == a || (is_short && c == CUDA_R_32F)) &&
         compute == (is_double ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F);
}

} // namespace

// NOLINTBEGIN(readability-*): cublas_api.h has its own style.

struct cublasContext {
  cudaStream_t stream = nullptr;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  // Like the real one, it needs a current context.
  if (std::size_t free = 0, total = 0; cuMemGetInfo(&free, &total) != CUDA_SUCCESS) {
    return CUBLAS_STATUS_NOT_INITIALIZED;
  }
  static cublasContext handles[256];
  static std::atomic<std::size_t> made = 0;
  const auto index = made++;
  if (index >= std::size(handles)) {
    return CUBLAS_STATUS_ALLOC_FAILED;
  }
  *handle = &handles[index];
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t mode) {
  return mode == CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION ? CUBLAS_STATUS_SUCCESS
                                                                  : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasGetStatusName(cublasStatus_t) {
  return "a failure of the stand-in";
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n, int k,
    const void* alpha, const void* A, cudaDataType Atype, int lda, long long strideA, const void* B,
    cudaDataType Btype, int ldb, long long strideB, const void* beta, void* C, cudaDataType Ctype,
    int ldc, long long strideC, int batchCount, cublasComputeType_t computeType, cublasGemmAlgo_t) {
  matrix a{A, Atype, transa, m, k, lda, strideA};
  matrix b{B, Btype, transb, k, n, ldb, strideB};
  matrix c{C, Ctype, CUBLAS_OP_N, m, n, ldc, strideC};
  if (std::min({m, n, k, batchCount}) < 0 || !a.is_valid() || !b.is_valid() || !c.is_valid()) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (!is_supported(Atype, Btype, Ctype, computeType)) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const auto scale_type = c.element_bytes() == 2 ? CUDA_R_32F : Ctype;
  const auto of_product = read(scale_type, alpha);
  const auto of_c = read(scale_type, beta);
  const auto stream = handle->stream;
  for (int index = 0; index < batchCount; ++index) {
    if (!a.fetch(index, stream) || !b.fetch(index, stream) || !c.fetch(index, stream)) {
      return CUBLAS_STATUS_EXECUTION_FAILED;
    }
    for (int column = 0; column < n; ++column) {
      for (int row = 0; row < m; ++row) {
        number sum;
        for (int inner = 0; inner < k; ++inner) {
          sum += a.at(row, inner) * b.at(inner, column);
        }
        write(Ctype, &c.copy[c.offset_of(row, column)],
              (of_product * sum) + (of_c == 0.0 ? 0 : of_c * c.at(row, column)));
      }
    }
    if (cuMemcpyHtoDAsync(c.address(index), c.copy.data(), c.copy.size(), stream) != CUDA_SUCCESS ||
        cuStreamSynchronize(stream) != CUDA_SUCCESS) {
      return CUBLAS_STATUS_EXECUTION_FAILED;
    }
  }
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-*)
