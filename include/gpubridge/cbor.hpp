#pragma once

// How grains' arguments, answers and fields travel: through nlohmann/json's conversions, as CBOR.
// Arrays of numbers are the little-endian typed arrays of RFC 8746. A vector of numbers that is
// itself an argument or an answer is copied bit for bit, with no step for each element.

#include <algorithm>
#include <bit>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include <nlohmann/json.hpp>

#include <gpubridge/bytes.hpp>
#include <gpubridge/error.hpp>
#include <gpubridge/limits.hpp>

namespace gpubridge {

namespace detail {

template <class T>
concept cbor_number = std::is_arithmetic_v<T> && !std::is_same_v<T, bool> && sizeof(T) <= 8;

template <class T>
concept number_vector =
    cbor_number<typename T::value_type> && std::is_same_v<T, std::vector<typename T::value_type>>;

template <cbor_number T>
constexpr std::uint64_t typed_array_tag() {
  constexpr unsigned width = std::countr_zero(sizeof(T));
  if constexpr (std::is_floating_point_v<T>) {
    return 83 + width;
  } else {
    return (std::is_signed_v<T> ? 72 : 64) + (width == 0 ? 0 : 4 + width);
  }
}

result<bytes> write_cbor(nlohmann::json value);
/// Typed arrays stay binary until `expand_arrays`.
result<nlohmann::json> read_cbor(std::span<const std::byte> encoded, unsigned max_depth);
void expand_arrays(nlohmann::json& value);
/// Throws unless `value` is a whole number within the bounds.
void check_integer(const nlohmann::json& value, std::int64_t least, std::uint64_t most);
/// Throws if an integer in `taken` is what a cast made of another number in its place in `given`,
/// which it may reorder.
void check_no_cast(nlohmann::json& given, const nlohmann::json& taken);
error conversion_failure(const std::exception& thrown);

template <class T>
nlohmann::json to_value(const T& from) {
  if constexpr (number_vector<T>) {
    const auto* first = reinterpret_cast<const std::uint8_t*>(from.data());
    return nlohmann::json::binary(std::vector(first, first + std::span(from).size_bytes()),
                                  typed_array_tag<typename T::value_type>());
  } else {
    return nlohmann::json(from);
  }
}

template <class T>
constexpr bool may_hold_integers() {
  if constexpr (std::is_same_v<T, nlohmann::json> || std::is_same_v<T, std::string> ||
                std::is_same_v<T, bool> || std::is_floating_point_v<T>) {
    return false;
  } else if constexpr (requires {
                         requires std::is_same_v<T, std::vector<typename T::value_type>>;
                       }) {
    return may_hold_integers<typename T::value_type>();
  } else {
    return true;
  }
}

/// Throws. Unlike `json::get`, it neither rounds nor wraps an integer, at any depth.
template <class T>
T from_value(nlohmann::json& value) {
  static_assert(!std::is_same_v<T, std::string_view>, "a view would dangle; take a std::string");
  if constexpr (number_vector<T>) {
    using number = typename T::value_type;
    T values;
    if (value.is_binary() && value.get_binary().subtype() == typed_array_tag<number>() &&
        value.get_binary().size() % sizeof(number) == 0) {
      values.resize(value.get_binary().size() / sizeof(number));
      std::ranges::copy(value.get_binary(), reinterpret_cast<std::uint8_t*>(values.data()));
      return values;
    }
    expand_arrays(value);
    if (value.is_array()) {
      for (auto& each : value) {
        values.push_back(from_value<number>(each));
      }
      return values;
    }
  } else if constexpr (cbor_number<T> && std::is_integral_v<T>) {
    check_integer(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
  } else {
    expand_arrays(value);
    if constexpr (may_hold_integers<T>() && std::is_constructible_v<nlohmann::json, const T&>) {
      auto taken = value.get<T>();
      check_no_cast(value, taken);
      return taken;
    }
  }
  return value.get<T>();
}

} // namespace detail

/// Fails with `errc::limit_exceeded` beyond `max_json_depth`. What the type's own conversion throws
/// passes through.
template <class T>
result<bytes> to_cbor(const T& value) {
  return detail::write_cbor(detail::to_value(value));
}

/// The arguments of one call, each as by `to_cbor`.
template <class... Arguments>
result<bytes> cbor_arguments(const Arguments&... arguments) {
  auto list = nlohmann::json::array();
  (list.push_back(detail::to_value(arguments)), ...);
  return detail::write_cbor(std::move(list));
}

/// Fails with `errc::argument_mismatch` for what is not a `T`.
template <class T>
result<T> from_cbor(std::span<const std::byte> encoded) {
  return detail::read_cbor(encoded, max_json_depth).and_then([](nlohmann::json value) -> result<T> {
    try {
      return detail::from_value<T>(value);
    } catch (const std::exception& thrown) {
      return fail(detail::conversion_failure(thrown));
    }
  });
}

} // namespace gpubridge
