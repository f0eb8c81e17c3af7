#pragma once

// Turns a grain's methods, hooks and fields into a `grain_behaviour`.

#include <functional>
#include <span>
#include <tuple>
#include <type_traits>
#include <vector>

#include <gpubridge/cbor.hpp>
#include <gpubridge/detail/grain_fields.hpp>
#include <gpubridge/grain_context.hpp>
#include <gpubridge/grain_type.hpp>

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

template <class Returned, class... Parameters>
struct method_shape : call_shape<typename answer_in<std::remove_cvref_t<Returned>>::type,
                                 std::remove_cvref_t<Parameters>...> {};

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

/// Finds what GPUBRIDGE_GRAIN defined in the grain's own namespace.
template <class Grain>
inline constexpr auto listing_of = gpubridge_listing(static_cast<const Grain*>(nullptr));

template <class Function, class Target, class... Arguments>
decltype(auto) invoke_in(grain_context& self, Function method, Target& object,
                         Arguments&&... arguments) {
  if constexpr (std::is_invocable_v<Function, Target&, grain_context&, Arguments...>) {
    return std::invoke(method, object, self, std::forward<Arguments>(arguments)...);
  } else {
    return std::invoke(method, object, std::forward<Arguments>(arguments)...);
  }
}

result<nlohmann::json> read_arguments(const invocation& call, std::size_t expected);
error bad_argument(std::size_t position, const std::exception& thrown);
/// Gives `calls` in turn the `answers`, but for those that have one.
void hand_out(std::span<invocation> calls, std::vector<result<bytes>> answers);
result<bytes> no_answer();

/// Answers the call itself if they do not fit.
template <class... Parameters>
std::optional<std::tuple<Parameters...>> arguments_of(invocation& call,
                                                      std::tuple<Parameters...>* /*types*/) {
  auto list = read_arguments(call, sizeof...(Parameters));
  if (!list) {
    call.answer = fail(std::move(list.error()));
    return std::nullopt;
  }
  std::size_t taken = 0;
  [[maybe_unused]] const auto next = [&]() -> nlohmann::json& { return (*list)[taken++]; };
  try {
    return std::tuple<Parameters...>{from_value<Parameters>(next())...};
  } catch (const std::exception& thrown) {
    call.answer = fail(bad_argument(taken, thrown));
    return std::nullopt;
  }
}

template <class Grain, auto Method>
task<void> run_one(void* object, grain_context& self, std::span<invocation> calls) {
  auto& call = calls.front();
  auto arguments = arguments_of(call, static_cast<typename shape_for<Method>::arguments*>(nullptr));
  if (!arguments) {
    co_return;
  }
  auto running = as_task([&]() -> decltype(auto) {
    return std::apply(
        [&](auto&... each) -> decltype(auto) {
          return invoke_in(self, Method, *static_cast<Grain*>(object), std::move(each)...);
        },
        *arguments);
  });
  auto outcome = co_await std::move(running);
  if constexpr (std::is_void_v<typename shape_for<Method>::answer>) {
    unwrap(std::move(outcome));
    call.answer = no_answer();
  } else {
    call.answer = unwrap(to_cbor(unwrap(std::move(outcome))));
  }
}

template <class Shape, class Returned>
std::vector<result<bytes>> answers_in(result<Returned> outcome, std::size_t calls) {
  std::vector<result<bytes>> answers;
  if constexpr (std::is_void_v<Returned>) {
    unwrap(std::move(outcome));
    answers.resize(calls, no_answer());
  } else {
    for (const typename Shape::given& each : unwrap(std::move(outcome))) {
      if constexpr (answer_in<typename Shape::given>::by == delivery::checked) {
        answers.push_back(each.and_then(to_cbor<typename Shape::answer>));
      } else {
        answers.emplace_back(unwrap(to_cbor(each)));
      }
    }
  }
  return answers;
}

template <class Grain, auto Method>
task<void> run_span(void* object, grain_context& self, std::span<invocation> calls) {
  using arguments = typename shape_for<Method>::arguments;
  std::vector<std::tuple_element_t<0, arguments>> elements;
  for (auto& call : calls) {
    if (auto given = arguments_of(call, static_cast<arguments*>(nullptr))) {
      elements.push_back(std::get<0>(std::move(*given)));
    }
  }
  if (elements.empty()) {
    co_return;
  }
  auto running = as_task([&]() -> decltype(auto) {
    return invoke_in(self, Method, *static_cast<Grain*>(object), std::span(elements));
  });
  auto outcome = co_await std::move(running);
  hand_out(calls, answers_in<shape_for<Method>>(std::move(outcome), elements.size()));
}

template <class Grain, auto Method>
grain_method erase_method(listed_method<Method> listed) {
  if constexpr (shape_for<Method>::takes_span) {
    return {listed.name, true, &run_span<Grain, Method>, is_const_method<decltype(Method)>};
  } else {
    return {listed.name, false, &run_one<Grain, Method>, is_const_method<decltype(Method)>};
  }
}

template <class Grain, auto Hook>
task<void> run_hook(void* object, grain_context& self) {
  return as_task([object, &self] { return invoke_in(self, Hook, *static_cast<Grain*>(object)); });
}

template <class Grain, class Factory>
grain_behaviour behaviour_of(Factory factory) {
  grain_behaviour made;
  made.create = [factory = std::move(factory)](grain_context& self) {
    // With `new`, the grain need not be movable.
    if constexpr (std::is_invocable_v<const Factory&, grain_context&>) {
      return std::shared_ptr<void>(new Grain(factory(self)));
    } else {
      return std::shared_ptr<void>(new Grain(factory()));
    }
  };
  std::apply([&](auto... listed) { made.methods = {erase_method<Grain>(listed)...}; },
             listing_of<Grain>.methods);
  // An overloaded hook is an error here, and not one that never runs.
  if constexpr (
      requires { &Grain::on_activate; } || requires(Grain& grain) { grain.on_activate(); } ||
      requires(Grain& grain, grain_context& self) { grain.on_activate(self); }) {
    made.on_activate = &run_hook<Grain, &Grain::on_activate>;
  }
  if constexpr (
      requires { &Grain::on_deactivate; } || requires(Grain& grain) { grain.on_deactivate(); } ||
      requires(Grain& grain, grain_context& self) { grain.on_deactivate(self); }) {
    made.on_deactivate = &run_hook<Grain, &Grain::on_deactivate>;
  }
  add_fields<Grain>(made);
  return made;
}

template <class Arguments>
struct argument_packer;

template <class... Parameters>
struct argument_packer<std::tuple<Parameters...>> {
  static result<bytes> pack(const Parameters&... arguments) { return cbor_arguments(arguments...); }
};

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
