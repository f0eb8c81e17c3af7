#include <gpubridge/dtype.hpp>

#include <bit>
#include <cmath>
#include <complex>
#include <limits>

#include <doctest/doctest.h>

namespace gpubridge {
namespace {

constexpr unsigned sign = 0x8000;
constexpr unsigned infinity = 0x7c00;

double value_of(unsigned bits) {
  return static_cast<double>(half{static_cast<std::uint16_t>(bits)});
}

/// IEEE 754's formula, which gives infinity's bits the value at which rounding overflows.
double by_definition(unsigned bits) {
  const int exponent = static_cast<int>(bits >> 10U);
  const double fraction = (bits & 1023U) / 1024.0;
  return exponent == 0 ? fraction * 0x1p-14 : (1 + fraction) * std::pow(2.0, exponent - 15);
}

bool rounds_to(double value, unsigned bits) {
  return half::from(value).bits == bits && half::from(-value).bits == (sign | bits);
}

template <class... Ts>
bool sizes_match() {
  return ((dtype_of<Ts> != dtype::opaque && size_of(dtype_of<Ts>) == sizeof(Ts)) && ...);
}

TEST_CASE("every finite half converts exactly, both ways") {
  for (unsigned bits = 0; bits < infinity; ++bits) {
    CAPTURE(bits);
    REQUIRE(value_of(bits) == by_definition(bits));
    REQUIRE(value_of(sign | bits) == -by_definition(bits));
    REQUIRE(std::signbit(value_of(sign | bits)));
    REQUIRE(rounds_to(by_definition(bits), bits));
  }
}

TEST_CASE("between every two halves, rounding is to the nearest and ties go to the even") {
  for (unsigned below = 0; below < infinity; ++below) {
    CAPTURE(below);
    const double tie = (by_definition(below) + by_definition(below + 1)) / 2;
    REQUIRE(rounds_to(std::nextafter(tie, 0), below));
    REQUIRE(rounds_to(tie, below + (below % 2)));
    REQUIRE(rounds_to(std::nextafter(tie, HUGE_VAL), below + 1));
  }
}

TEST_CASE("infinities, NaNs and doubles out of range") {
  CHECK(value_of(infinity) == HUGE_VAL);
  CHECK(value_of(sign | infinity) == -HUGE_VAL);
  CHECK(rounds_to(HUGE_VAL, infinity));
  CHECK(rounds_to(1e300, infinity));
  CHECK(rounds_to(std::numeric_limits<double>::denorm_min(), 0));
  for (unsigned bits = infinity + 1; bits < sign; ++bits) {
    REQUIRE(std::isnan(value_of(bits)));
    REQUIRE(std::isnan(value_of(sign | bits)));
    REQUIRE(rounds_to(value_of(bits), 0x7e00));
  }
}

TEST_CASE("every bfloat16 is the float of its bits, and rounding between two is to the nearest") {
  const auto float_of = [](unsigned bits) { return double{std::bit_cast<float>(bits)}; };
  for (std::uint16_t bits = 0; bits < 0x7f80; ++bits) {
    CAPTURE(bits);
    const double value = float_of(unsigned{bits} << 16U);
    const double tie = float_of((unsigned{bits} << 16U) + 0x8000);
    REQUIRE(static_cast<double>(bfloat16{bits}) == value);
    REQUIRE(bfloat16::from(-value).bits == (sign | bits));
    REQUIRE(bfloat16::from(std::nextafter(tie, 0)).bits == bits);
    REQUIRE(bfloat16::from(tie).bits == bits + (bits % 2));
    REQUIRE(bfloat16::from(std::nextafter(tie, HUGE_VAL)).bits == bits + 1);
  }
  CHECK(static_cast<double>(bfloat16::from(1e300)) == HUGE_VAL);
  CHECK(std::isnan(static_cast<double>(bfloat16::from(NAN))));
}

TEST_CASE("types have their sizes and names") {
  CHECK(sizes_match<bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t,
                    std::uint16_t, std::uint32_t, std::uint64_t, half, float, double, bfloat16,
                    std::complex<float>, std::complex<double>>());
  CHECK(dtype_of<const long long> == dtype::i64);
  CHECK(dtype_of<unsigned short> == dtype::u16);
  CHECK(dtype_of<long double> == dtype::opaque);
  for (int number = 1; number <= static_cast<int>(dtype::c128); ++number) {
    const auto type = static_cast<dtype>(number);
    const auto name = to_string(type);
    CHECK(parse_dtype(name) == type);
    CHECK(is_floating(type) == (name.starts_with('f') || name == "bf16"));
    CHECK(is_complex(type) == name.starts_with('c'));
    CHECK(is_signed_integer(type) == name.starts_with('i'));
  }
  CHECK_FALSE(parse_dtype("opaque"));
  CHECK_FALSE(parse_dtype("f"));
  CHECK(size_of(static_cast<dtype>(200)) == 1);
}

} // namespace
} // namespace gpubridge
