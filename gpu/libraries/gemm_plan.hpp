#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <gpubridge/gemm_shape.hpp>
#include <gpubridge/native_function.hpp>

namespace gpubridge::gpu::libraries {

/// A batch of matrices that are stored row by row. Distances are in elements.
struct matrices {
  std::byte* data = nullptr;
  dtype type = dtype::opaque;
  transpose taken = transpose::no;
  /// At least 1, as BLAS demands.
  int leading = 1;
  std::int64_t stride = 0;

  /// An element of one of them, by its place after the transposition.
  std::byte* at(std::int64_t matrix, std::int64_t row = 0, std::int64_t column = 0) const;
};

/// A `gemm` whose matrices lie within their buffers, and whose results do not overlap.
struct gemm_plan {
  int m = 0;
  int n = 0;
  int k = 0;
  int batch = 0;
  double alpha = 1;
  double beta = 0;
  matrices a{};
  matrices b{};
  matrices c{};

  bool is_empty() const { return m == 0 || n == 0 || batch == 0; }
};

/// The type of A and B, and that of C.
struct gemm_types {
  dtype factors;
  dtype product;
};

std::vector<native_parameter> gemm_parameters(gemm_types types);

/// `arguments` fit those parameters.
result<gemm_plan> plan_gemm(gemm_types types, std::span<const native_argument> arguments);

} // namespace gpubridge::gpu::libraries
