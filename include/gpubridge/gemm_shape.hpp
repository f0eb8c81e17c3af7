#pragma once

#include <cstdint>

namespace gpubridge {

/// How `gemm` takes a stored matrix. For real numbers, `conjugate` is the same as `yes`.
enum class transpose : std::uint32_t { no, yes, conjugate };

/// The matrices of a `gemm`, which are stored row by row. C has `m` rows of `n` elements. A is
/// `m` by `k`, and B is `k` by `n`, once they are transposed.
struct gemm_shape {
  /// For a distance: there are no gaps.
  static constexpr std::uint64_t packed = UINT64_MAX;

  std::uint64_t m = 0;
  std::uint64_t n = 0;
  std::uint64_t k = 0;
  transpose transpose_a = transpose::no;
  transpose transpose_b = transpose::no;
  /// Elements from one stored row to the next.
  std::uint64_t lda = packed;
  std::uint64_t ldb = packed;
  std::uint64_t ldc = packed;
  /// The number of products.
  std::uint64_t batch = 1;
  /// Elements from one matrix of the batch to the next. With 0, all products have the same A or B.
  std::uint64_t stride_a = packed;
  std::uint64_t stride_b = packed;
  std::uint64_t stride_c = packed;
};

} // namespace gpubridge
