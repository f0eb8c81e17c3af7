#pragma once

// The members of a plain struct, in the order of their declaration.

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

namespace gpubridge::messages {

inline constexpr std::size_t max_members = 14;

template <std::size_t Index>
struct any_member {
  template <class T>
  operator T() const;
};

/// The most values that a `T` can be initialised with.
template <class T, std::size_t... Index>
constexpr std::size_t count_members(std::index_sequence<Index...> /*tried*/) {
  if constexpr (requires { T{any_member<Index>{}...}; }) {
    return sizeof...(Index);
  } else {
    return count_members<T>(std::make_index_sequence<sizeof...(Index) - 1>());
  }
}

/// Specialise it for a struct that has constructors.
template <class T>
inline constexpr std::size_t member_count =
    count_members<T>(std::make_index_sequence<max_members>());

/// A tuple of references. A wrong `member_count` does not compile.
template <class T>
auto tie_members([[maybe_unused]] T& value) {
  constexpr std::size_t count = member_count<std::remove_const_t<T>>;
#define GPUBRIDGE_TIE(size, ...)                                                                   \
  if constexpr (count == (size)) {                                                                 \
    auto& [__VA_ARGS__] = value;                                                                   \
    return std::tie(__VA_ARGS__);                                                                  \
  }
  GPUBRIDGE_TIE(1, a)
  GPUBRIDGE_TIE(2, a, b)
  GPUBRIDGE_TIE(3, a, b, c)
  GPUBRIDGE_TIE(4, a, b, c, d)
  GPUBRIDGE_TIE(5, a, b, c, d, e)
  GPUBRIDGE_TIE(6, a, b, c, d, e, f)
  GPUBRIDGE_TIE(7, a, b, c, d, e, f, g)
  GPUBRIDGE_TIE(8, a, b, c, d, e, f, g, h)
  GPUBRIDGE_TIE(9, a, b, c, d, e, f, g, h, i)
  GPUBRIDGE_TIE(10, a, b, c, d, e, f, g, h, i, j)
  GPUBRIDGE_TIE(11, a, b, c, d, e, f, g, h, i, j, k)
  GPUBRIDGE_TIE(12, a, b, c, d, e, f, g, h, i, j, k, l)
  GPUBRIDGE_TIE(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  GPUBRIDGE_TIE(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
#undef GPUBRIDGE_TIE
  if constexpr (count == 0) {
    static_assert(std::is_empty_v<T>);
    return std::tuple();
  }
}

} // namespace gpubridge::messages
