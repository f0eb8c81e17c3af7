#include "actors/transfer/combination.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "messages/chunk_memory.hpp"
#include "os/float_environment.hpp"

namespace gpubridge::actors {

namespace {

using messages::combiner;
__extension__ using wide_integer = __int128;

template <class Part>
struct complex_number {
  Part real;
  Part imaginary;
};

struct stored_bool {
  std::uint8_t byte;
};

// These conversions have no branch that would keep a loop from being vectorised, unlike those of
// `half` and `bfloat16` themselves.

float value_of(half stored) {
  const std::uint32_t rest = stored.bits & 0x7fffU;
  // The factor mends the exponent's bias, of subnormal numbers too.
  const auto finite = std::bit_cast<std::uint32_t>(std::bit_cast<float>(rest << 13U) * 0x1p112F);
  return std::bit_cast<float>(finite | (rest >= 0x7c00U ? 0x7f80'0000U : 0U) |
                              ((stored.bits & 0x8000U) << 16U));
}

float value_of(bfloat16 stored) {
  return std::bit_cast<float>(std::uint32_t{stored.bits} << 16U);
}

template <class T>
T value_of(T stored) {
  return stored;
}

template <class Stored, class T>
Stored stored_as(T value) {
  if constexpr (std::is_same_v<Stored, half>) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const auto rest = bits & 0x7fff'ffffU;
    // Beside 0.5, a float's last place is that of a subnormal half.
    const auto tiny = std::bit_cast<std::uint32_t>(std::abs(value) + 0.5F) - 0x3f00'0000U;
    const auto normal = (rest - 0x3800'0000U + 0xfffU + ((rest >> 13U) & 1U)) >> 13U;
    const auto mask = rest < 0x3880'0000U ? ~0U : 0U;
    const auto rounded = (tiny & mask) | (std::min(normal, 0x7c00U) & ~mask);
    return {static_cast<std::uint16_t>(rest > 0x7f80'0000U ? 0x7fffU
                                                           : rounded | ((bits >> 16U) & 0x8000U))};
  } else if constexpr (std::is_same_v<Stored, bfloat16>) {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (bits & 0x7fff'ffffU) > 0x7f80'0000U;
    return {static_cast<std::uint16_t>(is_nan ? 0x7fc0U
                                              : (bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U)};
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

template <combiner Op, class T>
T apply(T left, T right) {
  if constexpr (Op == combiner::min || Op == combiner::max) {
    // A NaN wins, and among equals the left.
    const bool holds = Op == combiner::min ? right >= left : right <= left;
    return holds || left != left ? left : right; // NOLINT(misc-redundant-expression)
  } else if constexpr (std::is_integral_v<T> && sizeof(T) <= 8) {
    using bits = std::common_type_t<std::make_unsigned_t<T>, unsigned>;
    const bits one = static_cast<std::make_unsigned_t<T>>(left);
    const bits other = static_cast<std::make_unsigned_t<T>>(right);
    return static_cast<T>(Op == combiner::product ? one * other : one + other);
  } else {
    return Op == combiner::product ? left * right : left + right;
  }
}

template <combiner Op>
stored_bool apply(stored_bool left, stored_bool right) {
  constexpr bool needs_both = Op == combiner::min || Op == combiner::product;
  const unsigned count = (left.byte != 0 ? 1 : 0) + (right.byte != 0 ? 1 : 0);
  return {static_cast<std::uint8_t>(count > (needs_both ? 1 : 0) ? 1 : 0)};
}

/// Their sums are those of their parts.
template <combiner Op, class Part>
  requires(Op == combiner::product)
complex_number<Part> apply(complex_number<Part> left, complex_number<Part> right) {
  return {(left.real * right.real) - (left.imaginary * right.imaginary),
          (left.real * right.imaginary) + (left.imaginary * right.real)};
}

/// The data may have any alignment.
template <class T>
T element(const std::byte* data, std::size_t index) {
  T value{};
  std::memcpy(static_cast<void*>(&value), data + (index * sizeof(T)), sizeof(T));
  return value;
}

template <class Make>
shared_bytes generate(std::size_t count, Make make) {
  constexpr std::size_t width = sizeof(make(0));
  const auto storage = messages::allocate_chunk(count * width);
  std::byte* const to = storage.get();
  const os::default_float_environment rounding;
  for (std::size_t index = 0; index < count; ++index) {
    const auto value = make(index);
    std::memcpy(to + (index * width), &value, width);
  }
  return {storage, {to, count * width}};
}

template <class From, class Convert>
shared_bytes converted(const shared_bytes& elements, Convert convert) {
  return generate(elements.size() / sizeof(From),
                  [convert, data = elements.span().data()](std::size_t index) {
                    return convert(element<From>(data, index));
                  });
}

template <combiner Op, class Stored>
shared_bytes combined(const shared_bytes& left, const shared_bytes& right) {
  return generate(left.size() / sizeof(Stored),
                  [one = left.span().data(), other = right.span().data()](std::size_t index) {
                    return stored_as<Stored>(apply<Op>(value_of(element<Stored>(one, index)),
                                                       value_of(element<Stored>(other, index))));
                  });
}

/// Calls `visit` with a value of the real type.
template <class Visit>
shared_bytes with_real_type(dtype type, Visit visit) {
  switch (type) {
  case dtype::i8: return visit(std::int8_t{});
  case dtype::i16: return visit(std::int16_t{});
  case dtype::i32: return visit(std::int32_t{});
  case dtype::i64: return visit(std::int64_t{});
  case dtype::u8: return visit(std::uint8_t{});
  case dtype::u16: return visit(std::uint16_t{});
  case dtype::u32: return visit(std::uint32_t{});
  case dtype::u64: return visit(std::uint64_t{});
  case dtype::f16: return visit(half{});
  case dtype::bf16: return visit(bfloat16{});
  case dtype::f32: return visit(0.0F);
  default: return visit(0.0);
  }
}

} // namespace

shared_bytes combination::begin(const shared_bytes& elements) const {
  if (op != combiner::mean || part_of(type) == dtype::f32 || part_of(type) == dtype::f64) {
    return elements;
  }
  return with_real_type(type, [&]<class Stored>(Stored) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): they are numbers.
    return converted<Stored>(elements,
                             [](Stored each) -> widened<Stored> { return value_of(each); });
  });
}

shared_bytes combination::combine(const shared_bytes& left, const shared_bytes& right) const {
  if (type == dtype::boolean) {
    return op == combiner::min || op == combiner::product
               ? combined<combiner::min, stored_bool>(left, right)
               : combined<combiner::max, stored_bool>(left, right);
  }
  if (is_complex(type) && op == combiner::product) {
    return type == dtype::c64 ? combined<combiner::product, complex_number<float>>(left, right)
                              : combined<combiner::product, complex_number<double>>(left, right);
  }
  return with_real_type(part_of(type), [&]<class Stored>(Stored) {
    switch (op) {
    case combiner::min: return combined<combiner::min, Stored>(left, right);
    case combiner::max: return combined<combiner::max, Stored>(left, right);
    case combiner::product: return combined<combiner::product, Stored>(left, right);
    case combiner::mean: return combined<combiner::sum, widened<Stored>>(left, right);
    default: return combined<combiner::sum, Stored>(left, right);
    }
  });
}

shared_bytes combination::conclude(const shared_bytes& partial) const {
  if (op != combiner::mean) {
    return partial;
  }
  return with_real_type(part_of(type), [&]<class Stored>(Stored) {
    using wide = widened<Stored>;
    return converted<wide>(partial, [count = static_cast<wide>(members)](wide total) {
      return stored_as<Stored>(total / count);
    });
  });
}

} // namespace gpubridge::actors
