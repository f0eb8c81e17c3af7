#pragma once

// What GPUBRIDGE_GRAIN says of a grain's methods, and the checks of calls against that. Each check
// that fails stands in for what it guards, so that a mistake gives one error and not a cascade.

#include <span>
#include <tuple>
#include <type_traits>

#include <gpubridge/detail/grain_values.hpp>
#include <gpubridge/grain_context.hpp>

namespace gpubridge::detail {

/// What one call passes and gets.
template <class Answer, class... Parameters>
struct call_shape {
  static constexpr bool takes_span = false;
  using arguments = std::tuple<Parameters...>;
  using answer = Answer;
};

template <class Element>
struct call_shape<void, std::span<Element>> : call_shape<void, std::remove_const_t<Element>> {
  static constexpr bool takes_span = true;
};

template <class Answer, class Element>
struct call_shape<Answer, std::span<Element>> : call_shape<void, std::span<Element>> {
  /// The method returns a vector, with an answer or a `result` for each call.
  using given = typename Answer::value_type;
  using answer = typename answer_in<given>::type;
};

/// No tuple can hold a context, so one that is out of place becomes what `refuse_to_send` knows.
template <class Parameter>
using held_as = std::conditional_t<std::is_same_v<std::remove_cvref_t<Parameter>, grain_context>,
                                   grain_context*, std::remove_cvref_t<Parameter>>;

template <class Returned, class... Parameters>
struct method_shape
    : call_shape<typename answer_in<std::remove_cvref_t<Returned>>::type, held_as<Parameters>...> {
};

template <class Returned, class... Parameters>
struct method_shape<Returned, grain_context&, Parameters...>
    : method_shape<Returned, Parameters...> {};

template <class Returned, class Grain, class... Parameters>
method_shape<Returned, Parameters...> shape_of(Returned (Grain::*)(Parameters...));

template <class Returned, class Grain, class... Parameters>
method_shape<Returned, Parameters...> shape_of(Returned (Grain::*)(Parameters...) const);

template <class Method>
inline constexpr bool is_const_method = false;

template <class Returned, class Grain, bool IsNoexcept, class... Parameters>
inline constexpr bool
    is_const_method<Returned (Grain::*)(Parameters...) const noexcept(IsNoexcept)> = true;

template <auto Method>
struct listed_method {
  using shape = decltype(shape_of(Method));

  const char* name;
};

template <auto Method>
using shape_for = typename listed_method<Method>::shape;

template <class... Methods>
struct grain_listing {
  const char* name;
  std::tuple<Methods...> methods;
};

template <class... Methods>
constexpr grain_listing<Methods...> list_grain(const char* name, Methods... methods) {
  return {name, {methods...}};
}

template <class Grain>
concept has_listing = requires(const Grain* grain) { gpubridge_listing(grain); };

template <class Grain>
constexpr auto find_listing() {
  static_assert(has_listing<Grain>, "gpubridge: this type is no grain; write GPUBRIDGE_GRAIN(type, "
                                    "name, methods...) after its struct, in the same namespace");
  if constexpr (has_listing<Grain>) {
    return gpubridge_listing(static_cast<const Grain*>(nullptr));
  } else {
    return list_grain("");
  }
}

/// What GPUBRIDGE_GRAIN defined in the grain's own namespace.
template <class Grain>
inline constexpr auto listing_of = find_listing<Grain>();

template <auto Method, class... Methods>
constexpr bool lists(const grain_listing<Methods...>& /*listing*/) {
  return (std::is_same_v<Methods, listed_method<Method>> || ...);
}

template <class Grain, auto Method>
constexpr bool is_interleaved() {
  if constexpr (requires(const Grain* grain) { gpubridge_interleaved(grain); }) {
    return lists<Method>(gpubridge_interleaved(static_cast<const Grain*>(nullptr)));
  } else {
    return false;
  }
}

template <class Arguments>
struct argument_packer;

template <class... Parameters>
struct argument_packer<std::tuple<Parameters...>> {
  static constexpr bool can_send() { return (check_sending<Parameters>() && ...); }
  static constexpr bool can_give() { return (check_giving<Parameters>() && ...); }
  static result<bytes> pack([[maybe_unused]] std::vector<shared_buffer>& claims,
                            const Parameters&... arguments) {
    return cbor_arguments(as_sent(arguments, claims)...);
  }
};

/// A method as its callers need it.
template <class Grain, auto Method>
struct method_of {
  using shape = shape_for<Method>;
  using answer = typename shape::answer;

  static constexpr const char* name() {
    constexpr bool is_listed = lists<Method>(listing_of<Grain>);
    static_assert(is_listed || !has_listing<Grain>,
                  "gpubridge: the GPUBRIDGE_GRAIN of this grain's type does not list this method");
    if constexpr (is_listed) {
      return std::get<listed_method<Method>>(listing_of<Grain>.methods).name;
    } else {
      return "";
    }
  }

  static constexpr const char* name_as_listener() {
    static_assert(is_one_result<typename shape::arguments>,
                  "gpubridge: a method that hears a topic takes one gb::result<T>, so that it can "
                  "be told what it has missed");
    return name();
  }

  /// For a call that may be made later, or more than once.
  template <class... Arguments>
  static result<bytes> pack(const Arguments&... arguments) {
    if constexpr (argument_packer<typename shape::arguments>::can_send()) {
      std::vector<shared_buffer> none;
      return pack_once(none, arguments...);
    } else {
      return {};
    }
  }

  template <class... Arguments>
  static result<bytes> pack_once(std::vector<shared_buffer>& claims,
                                 const Arguments&... arguments) {
    using packer = argument_packer<typename shape::arguments>;
    if constexpr (packer::can_give()) {
      constexpr bool is_as_many =
          sizeof...(Arguments) == std::tuple_size_v<typename shape::arguments>;
      constexpr bool do_fit = requires { packer::pack(claims, arguments...); };
      static_assert(is_as_many, "gpubridge: the method takes another number of arguments; a "
                                "grain_context& does not count, and defaults do not apply");
      static_assert(do_fit || !is_as_many,
                    "gpubridge: an argument does not convert to the method's parameter; for a "
                    "span, pass one element");
      if constexpr (do_fit) {
        return packer::pack(claims, arguments...);
      }
    }
    return {};
  }

  static result<answer> read_answer(const bytes& encoded) {
    if constexpr (std::is_void_v<answer>) {
      return {};
    } else if constexpr (check_receiving<answer>()) {
      return from_cbor<answer>(encoded).map_error(bad_answer);
    } else {
      return fail(error{});
    }
  }
};

template <class Grain, auto... Methods>
constexpr auto list_interleaved(listed_method<Methods>... methods) {
  static_assert((is_const_method<decltype(Methods)> && ...),
                "gpubridge: only a const method can be in GPUBRIDGE_INTERLEAVED");
  static_assert(!has_listing<Grain> || (lists<Methods>(listing_of<Grain>) && ...),
                "gpubridge: GPUBRIDGE_INTERLEAVED names a method that GPUBRIDGE_GRAIN does not");
  return list_grain("", methods...);
}

} // namespace gpubridge::detail

// NOLINTBEGIN(bugprone-macro-parentheses)
#define GPUBRIDGE_DETAIL_PARENTHESES ()
#define GPUBRIDGE_DETAIL_SCAN(...) __VA_ARGS__
#define GPUBRIDGE_DETAIL_SCAN_4(...)                                                               \
  GPUBRIDGE_DETAIL_SCAN(                                                                           \
      GPUBRIDGE_DETAIL_SCAN(GPUBRIDGE_DETAIL_SCAN(GPUBRIDGE_DETAIL_SCAN(__VA_ARGS__))))
#define GPUBRIDGE_DETAIL_SCAN_16(...)                                                              \
  GPUBRIDGE_DETAIL_SCAN_4(                                                                         \
      GPUBRIDGE_DETAIL_SCAN_4(GPUBRIDGE_DETAIL_SCAN_4(GPUBRIDGE_DETAIL_SCAN_4(__VA_ARGS__))))
#define GPUBRIDGE_DETAIL_SCAN_64(...)                                                              \
  GPUBRIDGE_DETAIL_SCAN_16(                                                                        \
      GPUBRIDGE_DETAIL_SCAN_16(GPUBRIDGE_DETAIL_SCAN_16(GPUBRIDGE_DETAIL_SCAN_16(__VA_ARGS__))))
#define GPUBRIDGE_DETAIL_AGAIN() GPUBRIDGE_DETAIL_METHODS
// Each scan of the result lists one more method.
#define GPUBRIDGE_DETAIL_METHODS(method, ...)                                                      \
  ::gpubridge::detail::listed_method<&listed_grain::method>{#method} __VA_OPT__(                   \
      , GPUBRIDGE_DETAIL_AGAIN GPUBRIDGE_DETAIL_PARENTHESES(__VA_ARGS__))
// NOLINTEND(bugprone-macro-parentheses)
