#pragma once

// How an exchange combines two elements. The host and the GPUs compile this same text, so that they
// give the same bits; it includes nothing of ours.

#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define GPUBRIDGE_ANYWHERE __device__ inline
#else
#define GPUBRIDGE_ANYWHERE inline
#endif

namespace gpubridge::actors::arithmetic {

enum class rule : std::uint8_t { sum, min, max, product };

using wide_integer = __int128_t;

template <class Part>
struct complex_number {
  Part real;
  Part imaginary;
};

struct stored_bool {
  std::uint8_t byte;
};

struct stored_half {
  std::uint16_t bits;
};

struct stored_bfloat16 {
  std::uint16_t bits;
};

template <class To, class From>
GPUBRIDGE_ANYWHERE To bits_as(From value) {
  To same{};
  memcpy(&same, &value, sizeof same);
  return same;
}

// These conversions have no branch that would keep a loop from being vectorised.

GPUBRIDGE_ANYWHERE float value_of(stored_half stored) {
  const std::uint32_t rest = stored.bits & 0x7fffU;
  // The factor mends the exponent's bias, of subnormal numbers too.
  const auto finite = bits_as<std::uint32_t>(bits_as<float>(rest << 13U) * 0x1p112F);
  return bits_as<float>(finite | (rest >= 0x7c00U ? 0x7f80'0000U : 0U) |
                        ((stored.bits & 0x8000U) << 16U));
}

GPUBRIDGE_ANYWHERE float value_of(stored_bfloat16 stored) {
  return bits_as<float>(std::uint32_t{stored.bits} << 16U);
}

template <class T>
GPUBRIDGE_ANYWHERE T value_of(T stored) {
  return stored;
}

/// Processors differ in the NaN that their arithmetic gives, so there is only one.
template <class Stored, class T>
GPUBRIDGE_ANYWHERE Stored stored_as(T value) {
  if constexpr (std::is_same_v<Stored, stored_half>) {
    const auto bits = bits_as<std::uint32_t>(value);
    const auto rest = bits & 0x7fff'ffffU;
    // Beside 0.5, a float's last place is that of a subnormal half.
    const auto tiny = bits_as<std::uint32_t>(bits_as<float>(rest) + 0.5F) - 0x3f00'0000U;
    const auto normal = (rest - 0x3800'0000U + 0xfffU + ((rest >> 13U) & 1U)) >> 13U;
    const auto mask = rest < 0x3880'0000U ? ~0U : 0U;
    const auto rounded = (tiny & mask) | ((normal < 0x7c00U ? normal : 0x7c00U) & ~mask);
    return {static_cast<std::uint16_t>(rest > 0x7f80'0000U ? 0x7fffU
                                                           : rounded | ((bits >> 16U) & 0x8000U))};
  } else if constexpr (std::is_same_v<Stored, stored_bfloat16>) {
    const auto bits = bits_as<std::uint32_t>(value);
    const bool is_nan = (bits & 0x7fff'ffffU) > 0x7f80'0000U;
    return {static_cast<std::uint16_t>(is_nan ? 0x7fc0U
                                              : (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U)};
  } else if constexpr (std::is_floating_point_v<Stored>) {
    const auto nan = static_cast<Stored>(bits_as<float>(0x7fc0'0000U));
    return value != value ? nan : value; // NOLINT(misc-redundant-expression)
  } else {
    return static_cast<Stored>(value);
  }
}

/// What a mean's partial results consist of.
template <class Stored>
using widened =
    std::conditional_t<std::is_integral_v<Stored>,
                       std::conditional_t<sizeof(Stored) == 8, wide_integer, std::int64_t>,
                       decltype(value_of(Stored{}))>;

template <rule Rule, class T>
GPUBRIDGE_ANYWHERE T apply(T left, T right) {
  if constexpr (Rule == rule::min || Rule == rule::max) {
    // A NaN wins, and among equals the left.
    const bool holds = Rule == rule::min ? right >= left : right <= left;
    return holds || left != left ? left : right; // NOLINT(misc-redundant-expression)
  } else if constexpr (std::is_integral_v<T> && sizeof(T) <= 8) {
    using bits = std::common_type_t<std::make_unsigned_t<T>, unsigned>;
    const bits one = static_cast<std::make_unsigned_t<T>>(left);
    const bits other = static_cast<std::make_unsigned_t<T>>(right);
    return static_cast<T>(Rule == rule::product ? one * other : one + other);
  } else {
    return Rule == rule::product ? left * right : left + right;
  }
}

template <rule Rule>
GPUBRIDGE_ANYWHERE stored_bool apply(stored_bool left, stored_bool right) {
  constexpr bool needs_both = Rule == rule::min || Rule == rule::product;
  const unsigned count = (left.byte != 0 ? 1 : 0) + (right.byte != 0 ? 1 : 0);
  return {static_cast<std::uint8_t>(count > (needs_both ? 1 : 0) ? 1 : 0)};
}

/// Only their product: their sums are those of their parts.
template <rule Rule, class Part>
GPUBRIDGE_ANYWHERE complex_number<Part> apply(complex_number<Part> left,
                                              complex_number<Part> right) {
  static_assert(Rule == rule::product);
  return {stored_as<Part>((left.real * right.real) - (left.imaginary * right.imaginary)),
          stored_as<Part>((left.real * right.imaginary) + (left.imaginary * right.real))};
}

template <rule Rule, class Stored>
GPUBRIDGE_ANYWHERE Stored combined(Stored left, Stored right) {
  return stored_as<Stored>(apply<Rule>(value_of(left), value_of(right)));
}

template <class Stored>
GPUBRIDGE_ANYWHERE Stored mean_of(widened<Stored> total, std::uint32_t members) {
  return stored_as<Stored>(total / static_cast<widened<Stored>>(members));
}

} // namespace gpubridge::actors::arithmetic
