#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace gpubridge {

/// The type of a buffer's elements or of a launch argument.
enum class dtype : std::uint8_t {
  opaque, ///< A struct, or anything else that is checked by its size alone.
  boolean,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  f16,
  f32,
  f64,
  bf16,
  c64,  ///< A real and an imaginary `f32`.
  c128, ///< The same in `f64`.
};

/// An IEEE binary16 number, laid out like CUDA's `__half`.
struct half {
  std::uint16_t bits = 0;

  /// The nearest half; a tie goes to the even one.
  static half from(double value);
  explicit operator double() const;
};

/// The upper 16 bits of a `float`, laid out like CUDA's `__nv_bfloat16`.
struct bfloat16 {
  std::uint16_t bits = 0;

  /// The nearest; a tie goes to the even one.
  static bfloat16 from(double value);
  explicit operator double() const;
};

/// Bytes an element; 1 for `opaque`.
std::size_t size_of(dtype type);

/// "f32", "bool" and so on.
std::string_view to_string(dtype type);

/// The reverse of `to_string`, for every type but `opaque`.
std::optional<dtype> parse_dtype(std::string_view name);

/// Of the real types.
constexpr bool is_floating(dtype type) {
  return type == dtype::f16 || type == dtype::bf16 || type == dtype::f32 || type == dtype::f64;
}

constexpr bool is_complex(dtype type) {
  return type == dtype::c64 || type == dtype::c128;
}

/// The type of a complex number's two parts. Any other type is its own part.
constexpr dtype part_of(dtype type) {
  return type == dtype::c64 ? dtype::f32 : type == dtype::c128 ? dtype::f64 : type;
}

constexpr bool is_signed_integer(dtype type) {
  return type >= dtype::i8 && type <= dtype::i64;
}

namespace detail {

template <class T>
constexpr const char* signature_with() {
  return static_cast<const char*>(__PRETTY_FUNCTION__);
}

/// CUDA's types are known by name: a program may lack their headers, or use the names otherwise.
template <class T>
constexpr bool is_named(std::string_view ending, std::size_t size_bytes) {
  if constexpr (std::is_class_v<T> && requires { sizeof(T); }) {
    return sizeof(T) == size_bytes && alignof(T) == size_bytes && // NOLINT(misc-redundant-*)
           std::string_view(signature_with<T>()).ends_with(ending);
  }
  return false;
}

/// The `complex` of the standard library, Thrust or libcu++.
template <class T, class Part>
concept complex_of =
    std::is_same_v<typename T::value_type, Part> && sizeof(T) == 2 * sizeof(Part) &&
    requires(const T& number) { number.real() + number.imag(); };

template <class T>
constexpr dtype deduce_dtype() {
  using plain = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<plain, bool>) {
    return dtype::boolean;
  } else if constexpr (std::is_same_v<plain, half> || is_named<plain>("= __half]", 2)) {
    return dtype::f16;
  } else if constexpr (std::is_same_v<plain, bfloat16> || is_named<plain>("= __nv_bfloat16]", 2)) {
    return dtype::bf16;
  } else if constexpr (complex_of<plain, float> || is_named<plain>("= float2]", 8)) {
    return dtype::c64;
  } else if constexpr (complex_of<plain, double> || is_named<plain>("= double2]", 16)) {
    return dtype::c128;
  } else if constexpr (std::is_same_v<plain, float>) {
    return dtype::f32;
  } else if constexpr (std::is_same_v<plain, double>) {
    return dtype::f64;
  } else if constexpr (std::is_integral_v<plain>) {
    constexpr auto narrowest = std::is_signed_v<plain> ? dtype::i8 : dtype::u8;
    return static_cast<dtype>(static_cast<int>(narrowest) + std::countr_zero(sizeof(plain)));
  } else {
    return dtype::opaque;
  }
}

} // namespace detail

/// `cuComplex` and `cuDoubleComplex` are CUDA's other names for `float2` and `double2`.
template <class T>
inline constexpr dtype dtype_of = detail::deduce_dtype<T>();

} // namespace gpubridge
