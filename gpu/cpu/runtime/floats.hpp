#pragma once

// The formats and rounding modes of a GPU, for the services that compute.

#include <algorithm>
#include <cfenv>
#include <cmath>

#include "gpu/cpu/abi.hpp"

namespace gpubridge::gpu::cpu {

/// A floating-point format of 16 bits.
class narrow_format {
public:
  explicit narrow_format(abi::number kind)
      : fraction_bits_(kind == abi::number::half ? 10 : 7),
        bias_(kind == abi::number::half ? 15 : 127), infinity_(sign - (1 << fraction_bits_)) {}

  double value_of(int bits) const {
    const int magnitude = bits & (sign - 1);
    const int exponent = std::max(magnitude >> fraction_bits_, 1);
    double found = std::ldexp(magnitude - ((exponent - 1) << fraction_bits_),
                              exponent - bias_ - fraction_bits_);
    if (magnitude >= infinity_) {
      found = magnitude == infinity_ ? INFINITY : NAN;
    }
    return (bits & sign) != 0 ? -found : found;
  }

  /// To nearest.
  int bits_of(double x) const {
    if (std::isnan(x)) {
      return sign - 1;
    }
    const double magnitude = std::min(std::abs(x), std::ldexp(2, bias_));
    const int exponent = std::max(std::ilogb(magnitude), 1 - bias_);
    const auto steps = std::lrint(std::ldexp(magnitude, fraction_bits_ - exponent));
    return (std::signbit(x) ? sign : 0) |
           (((exponent + bias_ - 1) << fraction_bits_) + static_cast<int>(steps));
  }

private:
  static constexpr int sign = 0x8000;

  int fraction_bits_;
  int bias_;
  int infinity_;
};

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
