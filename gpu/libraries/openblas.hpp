#pragma once

#include <optional>

#include "gpu/libraries/gemm_plan.hpp"

namespace gpubridge::gpu::libraries {

/// Matrix products in the host's memory. Safe to use from any thread.
class openblas {
public:
  /// `plan` is not empty.
  result<void> multiply(const gemm_plan& plan);

private:
  /// As in cblas.h, where the factors of complex products are given by address.
  template <class Factor>
  using gemm_entry = void (*)(int order, int transpose_a, int transpose_b, int m, int n, int k,
                              Factor alpha, const void* a, int lda, const void* b, int ldb,
                              Factor beta, void* c, int ldc);

  struct entries {
    gemm_entry<float> f32 = nullptr;
    gemm_entry<double> f64 = nullptr;
    gemm_entry<const void*> c64 = nullptr;
    gemm_entry<const void*> c128 = nullptr;
  };

  static result<entries> load();
  /// For one matrix of the batch, in a type that the library has.
  void multiply_directly(const gemm_plan& plan, int matrix) const;
  /// The same for floats of 16 bits.
  void multiply_widened(const gemm_plan& plan, int matrix) const;

  std::optional<entries> api_;
};

} // namespace gpubridge::gpu::libraries
