#pragma once

// The formats and rounding modes of a GPU, for the services that compute.

#include <cfenv>
#include <cmath>

#include <gpubridge/dtype.hpp>

#include "gpu/cpu/abi.hpp"

namespace gpubridge::gpu::cpu {

/// Of the low 16 bits.
inline double narrow_value(abi::number kind, std::uint32_t bits) {
  const auto low = static_cast<std::uint16_t>(bits);
  return kind == abi::number::half ? static_cast<double>(half{low})
                                   : static_cast<double>(bfloat16{low});
}

/// To nearest. A GPU has one NaN.
inline std::uint32_t narrow_bits(abi::number kind, double x) {
  if (std::isnan(x)) {
    return 0x7fff;
  }
  return kind == abi::number::half ? half::from(x).bits : bfloat16::from(x).bits;
}

/// Sets the thread's rounding mode while it lives. Operands and results must pass through memory
/// that a call could touch, or the compiler may move the arithmetic out of the scope.
class rounding_scope {
public:
  explicit rounding_scope(abi::rounding mode) {
    constexpr int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    std::fesetround(modes[static_cast<std::size_t>(mode)]);
  }
  rounding_scope(const rounding_scope&) = delete;
  rounding_scope& operator=(const rounding_scope&) = delete;
  ~rounding_scope() { std::fesetround(FE_TONEAREST); }
};

} // namespace gpubridge::gpu::cpu
