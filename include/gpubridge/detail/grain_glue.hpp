#pragma once

// Turns a grain's methods, hooks and fields into a `grain_behaviour`.

#include <functional>
#include <span>
#include <tuple>
#include <type_traits>
#include <vector>

#include <gpubridge/cbor.hpp>
#include <gpubridge/detail/grain_fields.hpp>
#include <gpubridge/detail/grain_listing.hpp>
#include <gpubridge/grain_context.hpp>
#include <gpubridge/grain_type.hpp>

namespace gpubridge::detail {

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
error bad_buffer(std::size_t position, error cause);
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
    return std::tuple<Parameters...>{as_received<Parameters>(next())...};
  } catch (const std::exception& thrown) {
    call.answer = fail(bad_argument(taken, thrown));
    return std::nullopt;
  }
}

/// Waits for the data of the arguments that are buffers.
template <std::size_t Index = 0, class... Parameters>
task<void> receive_buffers(grain_context& self, const nlohmann::json& sent,
                           std::tuple<Parameters...>& arguments) {
  if constexpr (Index < sizeof...(Parameters)) {
    using wanted = std::tuple_element_t<Index, std::tuple<Parameters...>>;
    if constexpr (is_buffer<wanted>) {
      auto coming = receive_buffer(self.cluster(), sent[Index], elements_of<wanted>);
      auto received = co_await coming;
      if (!received) {
        throw bad_result(bad_buffer(Index + 1, std::move(received.error())));
      }
      std::get<Index>(arguments) = wanted(std::move(*received));
    }
    auto rest = receive_buffers<Index + 1>(self, sent, arguments);
    unwrap(co_await std::move(rest));
  }
  co_return;
}

template <class Grain, auto Method>
task<void> run_one(void* object, grain_context& self, std::span<invocation> calls) {
  auto& call = calls.front();
  auto arguments = arguments_of(call, static_cast<typename shape_for<Method>::arguments*>(nullptr));
  if (!arguments) {
    co_return;
  }
  if constexpr (has_buffers<typename shape_for<Method>::arguments>) {
    const auto sent =
        unwrap(read_arguments(call, std::tuple_size_v<typename shape_for<Method>::arguments>));
    auto receiving = receive_buffers(self, sent, *arguments);
    if (auto received = co_await std::move(receiving); !received) {
      call.answer = fail(std::move(received.error()));
      co_return;
    }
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
  } else if constexpr (is_buffer<typename shape_for<Method>::answer>) {
    auto copying = answer_with_buffer(unwrap(std::move(outcome)));
    call.answer = unwrap(co_await copying);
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

template <class Grain, auto Method, class... Parameters>
constexpr bool can_serve(std::tuple<Parameters...>* /*types*/) {
  using shape = shape_for<Method>;
  constexpr bool can_travel = [] {
    if constexpr (shape::takes_span) {
      return (check_receiving<Parameters>() && ...) && check_sending<typename shape::answer>();
    } else {
      return (check_taking<Parameters>() && ...) && check_giving<typename shape::answer>();
    }
  }();
  if constexpr (can_travel) {
    constexpr bool takes_values =
        shape::takes_span || std::is_invocable_v<decltype(Method), Grain&, Parameters...> ||
        std::is_invocable_v<decltype(Method), Grain&, grain_context&, Parameters...>;
    static_assert(takes_values, "gpubridge: a method cannot change its caller's arguments; take "
                                "them by value or by const reference, and return the result");
    return takes_values;
  } else {
    return false;
  }
}

template <class Grain, auto Method>
grain_method erase_method(listed_method<Method> listed) {
  using shape = shape_for<Method>;
  grain_method made{listed.name, shape::takes_span, nullptr, is_const_method<decltype(Method)>,
                    is_interleaved<Grain, Method>()};
  if constexpr (can_serve<Grain, Method>(static_cast<typename shape::arguments*>(nullptr))) {
    if constexpr (shape::takes_span) {
      made.run = &run_span<Grain, Method>;
    } else {
      made.run = &run_one<Grain, Method>;
    }
  }
  return made;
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

} // namespace gpubridge::detail
