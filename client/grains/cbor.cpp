#include <gpubridge/cbor.hpp>

#include <cmath>
#include <cstring>
#include <tuple>

#include <fmt/core.h>

#include "client/grains/cbor_nesting.hpp"
#include "client/grains/json_compare.hpp"

namespace gpubridge::detail {

namespace {

using nlohmann::json;

/// Below this, a typed array saves nothing.
constexpr std::size_t min_packed_elements = 8;

/// The narrowest first.
using integer_types = std::tuple<std::uint8_t, std::int8_t, std::uint16_t, std::int16_t,
                                 std::uint32_t, std::int32_t, std::uint64_t, std::int64_t>;
using element_types = decltype(std::tuple_cat(integer_types{}, std::tuple<float, double>{}));

template <class T>
bool holds_exactly(const json& number) {
  if constexpr (std::is_floating_point_v<T>) {
    const auto* const value = number.get_ptr<const double*>();
    return value != nullptr &&
           (std::is_same_v<T, double> || (std::abs(*value) <= std::numeric_limits<T>::max() &&
                                          static_cast<T>(*value) == *value));
  } else {
    return number.is_number_unsigned()
               ? std::in_range<T>(number.get<std::uint64_t>())
               : number.is_number_integer() && std::in_range<T>(number.get<std::int64_t>());
  }
}

template <class T>
bool pack_as(json& array) {
  if (!std::ranges::all_of(array.get_ref<const json::array_t&>(), holds_exactly<T>)) {
    return false;
  }
  std::vector<std::uint8_t> raw(array.size() * sizeof(T));
  for (auto* next = raw.data(); const auto& each : array) {
    const auto value = each.get<T>();
    std::memcpy(std::exchange(next, next + sizeof(T)), &value, sizeof(T));
  }
  array = json::binary(std::move(raw), typed_array_tag<T>());
  return true;
}

template <class T>
bool expand_as(json& packed) {
  const auto& raw = packed.get_binary();
  if (raw.subtype() != typed_array_tag<T>() || raw.size() % sizeof(T) != 0) {
    return false;
  }
  json::array_t elements;
  elements.reserve(raw.size() / sizeof(T));
  for (std::size_t offset = 0; offset < raw.size(); offset += sizeof(T)) {
    T value{};
    std::memcpy(&value, raw.data() + offset, sizeof(T));
    elements.emplace_back(value);
  }
  packed = std::move(elements);
  return true;
}

/// False if it nests too deeply.
bool pack_arrays(json& value, unsigned depth_left) {
  if (!value.is_structured()) {
    return true;
  }
  if (depth_left == 0) {
    return false;
  }
  if (value.is_array() && value.size() >= min_packed_elements &&
      std::apply([&](auto... type) { return (pack_as<decltype(type)>(value) || ...); },
                 element_types{})) {
    return true;
  }
  return std::all_of(value.begin(), value.end(),
                     [&](json& each) { return pack_arrays(each, depth_left - 1); });
}

/// A conversion of the type's own may alter a number on purpose, as when it clamps one.
bool is_cast_of(const json& given, const json& taken) {
  if (!given.is_number() || !taken.is_number_integer() || client::identical(given, taken)) {
    return false;
  }
  return given.is_number_float() ||
         std::apply(
             [&](auto... type) {
               return (client::identical(given.get<decltype(type)>(), taken) || ...);
             },
             integer_types{});
}

void find_cast(json& given, const json& taken, const client::json_path& place) {
  if (is_cast_of(given, taken)) {
    throw std::out_of_range(fmt::format("{} is {}, but would become {}", place.quoted(),
                                        client::brief(given), client::brief(taken)));
  }
  if (given.is_object() && taken.is_object()) {
    for (auto& [key, value] : given.get_ref<json::object_t&>()) {
      if (const auto same = taken.find(key); same != taken.end()) {
        find_cast(value, *same, place.member(key));
      }
    }
  } else if (given.is_array() && taken.is_array() && given.size() == taken.size() &&
             !client::identical(given, taken)) {
    client::align_elements(given, taken);
    for (std::size_t index = 0; index < given.size(); ++index) {
      find_cast(given[index], taken[index], place.element(index));
    }
  }
}

tl::unexpected<error> too_deep(unsigned limit) {
  return fail(errc::limit_exceeded,
              fmt::format("a value nests deeper than the limit json_depth of {}", limit));
}

} // namespace

result<bytes> write_cbor(json value) {
  if (!pack_arrays(value, max_json_depth + 1)) {
    return too_deep(max_json_depth);
  }
  std::vector<std::uint8_t> encoded;
  json::to_cbor(value, encoded);
  const auto raw = std::as_bytes(std::span(encoded));
  return bytes(raw.begin(), raw.end());
}

result<json> read_cbor(std::span<const std::byte> encoded, unsigned max_depth) {
  // One level more, for the list that holds a call's arguments.
  if (client::nests_deeper_than(encoded, max_depth + 1)) {
    return too_deep(max_depth);
  }
  try {
    const auto* const first = reinterpret_cast<const std::uint8_t*>(encoded.data());
    return json::from_cbor(first, first + encoded.size(), true, true,
                           json::cbor_tag_handler_t::store);
  } catch (const std::exception& thrown) {
    return fail(conversion_failure(thrown));
  }
}

void expand_arrays(json& value) {
  if (value.is_binary()) {
    std::apply([&](auto... type) { return (expand_as<decltype(type)>(value) || ...); },
               element_types{});
  } else if (value.is_structured()) {
    std::for_each(value.begin(), value.end(), expand_arrays);
  }
}

void check_integer(const json& value, std::int64_t least, std::uint64_t most) {
  // JSON does not tell 3.0 from 3. Beyond 2^53, a double may not be the number that was meant.
  constexpr auto exact_limit = static_cast<double>(std::uint64_t{1} << 53U);
  const auto* const real = value.get_ptr<const double*>();
  const bool is_whole =
      value.is_number_integer() ||
      (real != nullptr && std::trunc(*real) == *real && std::abs(*real) <= exact_limit);
  const bool fits = is_whole && (value.is_number_unsigned()
                                     ? value.get<std::uint64_t>() <= most
                                     : value.get<std::int64_t>() >= least &&
                                           std::cmp_less_equal(value.get<std::int64_t>(), most));
  if (!fits) {
    throw std::out_of_range(fmt::format("expected a whole number from {} to {}, but it is {}",
                                        least, most,
                                        value.is_number() ? value.dump() : value.type_name()));
  }
}

void check_no_cast(json& given, const json& taken) {
  find_cast(given, taken, {});
}

error conversion_failure(const std::exception& thrown) {
  std::string_view text = thrown.what();
  if (text.starts_with("[json.exception.")) {
    text.remove_prefix(text.find("] ") + 2);
  }
  return {errc::argument_mismatch, std::string(text)};
}

} // namespace gpubridge::detail
