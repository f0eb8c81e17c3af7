#include <gpubridge/dtype.hpp>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace gpubridge {

namespace {

struct dtype_facts {
  std::string_view name;
  std::size_t size_bytes;
};

constexpr std::array<dtype_facts, 16> facts_by_type{{
    {"opaque", 1},
    {"bool", 1},
    {"i8", 1},
    {"i16", 2},
    {"i32", 4},
    {"i64", 8},
    {"u8", 1},
    {"u16", 2},
    {"u32", 4},
    {"u64", 8},
    {"f16", 2},
    {"f32", 4},
    {"f64", 8},
    {"bf16", 2},
    {"c64", 8},
    {"c128", 16},
}};

/// A value that came off the wire may be none of ours; it then counts as opaque.
const dtype_facts& facts_of(dtype type) {
  const auto index = static_cast<std::size_t>(type);
  return facts_by_type.at(index < facts_by_type.size() ? index : 0);
}

/// A binary format of 16 bits, with a sign, an exponent, and a fraction of that many.
template <int FractionBits>
struct short_float {
  static constexpr int max_exponent = (1 << (14 - FractionBits)) - 1;
  static constexpr int min_exponent = 1 - max_exponent;
  static constexpr unsigned sign_bit = 0x8000;
  static constexpr unsigned infinity = sign_bit - (1U << FractionBits);
  static constexpr unsigned nan = infinity + (1U << (FractionBits - 1));

  static std::uint16_t nearest(double value) {
    const double magnitude = std::abs(value);
    unsigned rest = std::isnan(value) ? nan : infinity;
    if (magnitude < std::ldexp(2.0, max_exponent)) {
      // The significand's leading one, or a carry out of its rounding, adds to the exponent field.
      const int exponent = std::max(std::ilogb(magnitude), min_exponent);
      const double significand = std::nearbyint(std::ldexp(magnitude, FractionBits - exponent));
      rest = static_cast<unsigned>((exponent - min_exponent) << FractionBits) +
             static_cast<unsigned>(significand);
    }
    return static_cast<std::uint16_t>((std::signbit(value) ? sign_bit : 0) | rest);
  }

  static double value_of(std::uint16_t bits) {
    const unsigned rest = bits & ~sign_bit;
    double magnitude = rest == infinity ? std::numeric_limits<double>::infinity()
                                        : std::numeric_limits<double>::quiet_NaN();
    if (rest < infinity) {
      const int steps = std::max(static_cast<int>(rest >> FractionBits) - 1, 0);
      magnitude = std::ldexp(static_cast<int>(rest) - (steps << FractionBits),
                             steps + min_exponent - FractionBits);
    }
    return (bits & sign_bit) != 0 ? -magnitude : magnitude;
  }
};

using half_format = short_float<10>;
using bfloat16_format = short_float<7>;

} // namespace

std::size_t size_of(dtype type) {
  return facts_of(type).size_bytes;
}

std::string_view to_string(dtype type) {
  return facts_of(type).name;
}

std::optional<dtype> parse_dtype(std::string_view name) {
  for (std::size_t index = 1; index < facts_by_type.size(); ++index) {
    if (facts_by_type.at(index).name == name) {
      return static_cast<dtype>(index);
    }
  }
  return std::nullopt;
}

half half::from(double value) {
  return {half_format::nearest(value)};
}

half::operator double() const {
  return half_format::value_of(bits);
}

bfloat16 bfloat16::from(double value) {
  return {bfloat16_format::nearest(value)};
}

bfloat16::operator double() const {
  return bfloat16_format::value_of(bits);
}

} // namespace gpubridge
