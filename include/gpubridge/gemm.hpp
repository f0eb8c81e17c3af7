#pragma once

#include <gpubridge/gemm_shape.hpp>
#include <gpubridge/queue.hpp>

namespace gpubridge {

/// C = alpha A B + beta C, by cuBLAS on a GPU and by OpenBLAS on the CPU device. C is not read if
/// `beta` is 0, and overlaps neither A nor B.
///
/// All three have one real or complex float type, but C may be `float` where the others have 16
/// bits. Those are summed as `float`, and rounded once. The queue fails with `errc::out_of_range`
/// if a matrix does not fit its buffer, and with `errc::unsupported` if the node lacks the library.
inline void gemm(const queue& commands, const gemm_shape& shape, const any_buffer& a,
                 const any_buffer& b, const any_buffer& c, double alpha = 1, double beta = 0) {
  commands.call("gemm", a, b, c, shape, alpha, beta);
}

/// The same in a list, where slots may stand for the factors.
inline void gemm(const recorder& list, const gemm_shape& shape, const any_buffer& a,
                 const any_buffer& b, const any_buffer& c,
                 const detail::or_slot<double>& alpha = 1.0,
                 const detail::or_slot<double>& beta = 0.0) {
  list.call("gemm", a, b, c, shape, alpha.given, beta.given);
}

} // namespace gpubridge
