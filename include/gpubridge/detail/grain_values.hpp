#pragma once

// Which types can be a grain's arguments and answers, and a topic's messages.

#include <tuple>
#include <type_traits>

#include <gpubridge/buffer.hpp>
#include <gpubridge/cbor.hpp>
#include <gpubridge/detail/grain_buffers.hpp>

namespace gpubridge {
class grain_context;
}

namespace gpubridge::detail {

template <class T>
concept writes_json = std::is_constructible_v<nlohmann::json, const T&>;

template <class T>
concept reads_json = requires(nlohmann::json& value) { value.template get<T>(); };

template <class T>
inline constexpr bool is_result = false;

template <class T>
inline constexpr bool is_result<result<T>> = !std::is_void_v<T>;

template <class Arguments>
inline constexpr bool is_one_result = false;

template <class T>
inline constexpr bool is_one_result<std::tuple<T>> = is_result<T>;

/// One error for each type, however many methods and calls have it.
template <class T>
constexpr bool refuse_to_send() {
  constexpr bool is_context = std::is_same_v<std::remove_pointer_t<T>, grain_context>;
  static_assert(!is_context,
                "gpubridge: a method takes its context as `grain_context&`, and before all else");
  static_assert(!is_buffer<T>,
                "gpubridge: a buffer cannot be sent here, but only as an argument or the answer of "
                "one call to one grain; send its values as a std::vector");
  static_assert(is_context || is_buffer<T>,
                "gpubridge: this type cannot be sent, as it does not convert to and from JSON; for "
                "a struct, list its members in NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE");
  return false;
}

template <class T>
constexpr bool check_sending() {
  if constexpr (is_result<T>) {
    return check_sending<typename T::value_type>();
  } else if constexpr (std::is_void_v<T> || writes_json<T>) {
    return true;
  } else {
    return refuse_to_send<T>();
  }
}

template <class T>
constexpr bool check_receiving() {
  if constexpr (is_result<T>) {
    return check_receiving<typename T::value_type>();
  } else if constexpr (reads_json<T>) {
    return true;
  } else {
    return refuse_to_send<T>();
  }
}

/// The same two for a whole argument or answer of a single call, which may be a buffer.
template <class T>
constexpr bool check_giving() {
  if constexpr (is_buffer<T>) {
    return true;
  } else {
    return check_sending<T>();
  }
}

template <class T>
constexpr bool check_taking() {
  if constexpr (is_buffer<T>) {
    return true;
  } else {
    return check_receiving<T>();
  }
}

template <class Arguments>
inline constexpr bool has_buffers = false;

template <class... Parameters>
inline constexpr bool has_buffers<std::tuple<Parameters...>> =
    std::disjunction_v<std::is_base_of<any_buffer, Parameters>...>;

error bad_answer(error cause);
error bad_message(error cause);

// A `result` as an argument is {"value": …} or {"error": {"code": …, "message": …}}.

nlohmann::json error_as_argument(const error& cause);
/// Throws unless `argument` has that form.
error error_in_argument(const nlohmann::json& argument);

template <class T>
decltype(auto) as_sent(const T& argument) {
  if constexpr (is_result<T>) {
    return argument ? nlohmann::json::object({{"value", to_value(*argument)}})
                    : error_as_argument(argument.error());
  } else {
    return argument;
  }
}

template <class T>
decltype(auto) as_sent(const T& argument, std::vector<shared_buffer>& claims) {
  if constexpr (is_buffer<T>) {
    return send_buffer(argument, claims);
  } else {
    return as_sent(argument);
  }
}

/// Throws as `from_value` does. A buffer is null until its data has come.
template <class T>
T as_received(nlohmann::json& argument) {
  if constexpr (is_buffer<T>) {
    return T(nullptr);
  } else if constexpr (is_result<T>) {
    if (!argument.contains("value")) {
      return fail(error_in_argument(argument));
    }
    try {
      return from_value<typename T::value_type>(argument["value"]);
    } catch (const std::exception& thrown) {
      return fail(bad_message(conversion_failure(thrown)));
    }
  } else {
    return from_value<T>(argument);
  }
}

} // namespace gpubridge::detail
