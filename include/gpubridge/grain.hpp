#pragma once

// Virtual actors. docs/grains.md has the rules.

#include <type_traits>
#include <utility>

#include <gpubridge/detail/grain_glue.hpp>
#include <gpubridge/topic.hpp>

/// Makes the struct `type` a grain called `name`, with up to 64 methods. It stands in the struct's
/// namespace:
///
///     GPUBRIDGE_GRAIN(tally, "tally", add, add_all);
#define GPUBRIDGE_GRAIN(type, name, ...)                                                           \
  [[maybe_unused]] constexpr auto gpubridge_listing(const type*) {                                 \
    using listed_grain = type;                                                                     \
    return ::gpubridge::detail::list_grain(                                                        \
        name, GPUBRIDGE_DETAIL_SCAN_64(GPUBRIDGE_DETAIL_METHODS(__VA_ARGS__)));                    \
  }                                                                                                \
  static_assert(true)

/// Lets these `const` methods run while other code of the grain waits, and other calls run while
/// they wait. It stands after the type's GPUBRIDGE_GRAIN, and once:
///
///     GPUBRIDGE_INTERLEAVED(region, status);
#define GPUBRIDGE_INTERLEAVED(type, ...)                                                           \
  [[maybe_unused]] constexpr auto gpubridge_interleaved(const type*) {                             \
    using listed_grain = type;                                                                     \
    return ::gpubridge::detail::list_interleaved<type>(                                            \
        GPUBRIDGE_DETAIL_SCAN_64(GPUBRIDGE_DETAIL_METHODS(__VA_ARGS__)));                          \
  }                                                                                                \
  static_assert(true)

namespace gpubridge {

/// A grain whose calls the C++ compiler checks. A method that takes a span is called with one
/// element.
template <class Grain>
class grain_ref : public any_grain {
public:
  static constexpr const char* type_name = detail::listing_of<Grain>.name;

  /// Nothing is checked until a call, which fails with `errc::unknown_method` or
  /// `errc::argument_mismatch` if the grain is of another type.
  explicit grain_ref(any_grain untyped) : any_grain(std::move(untyped)) {}

  /// The method's answer or its error, or `errc::threw`. After a failure, `error::work` says
  /// whether it may have run.
  template <auto Method, class... Arguments>
  future<typename detail::shape_for<Method>::answer> call(const Arguments&... arguments) const {
    using method = detail::method_of<Grain, Method>;
    using answer = typename method::answer;
    std::vector<shared_buffer> claims;
    auto packed = method::pack_once(claims, arguments...);
    if (!packed) {
      return future<answer>(fail(std::move(packed.error())));
    }
    auto encoded =
        detail::call_with_buffers(*this, method::name(), std::move(*packed), std::move(claims));
    if constexpr (detail::is_buffer<answer>) {
      return detail::receive_answer(*this, std::move(encoded), detail::elements_of<answer>)
          .transform([](any_buffer memory) { return answer(std::move(memory)); });
    } else {
      return std::move(encoded).transform(
          [](const bytes& given) { return method::read_answer(given); });
    }
  }

  /// A one-way call, whose failure shows in the next `flush`.
  template <auto Method, class... Arguments>
  void send(const Arguments&... arguments) const {
    using method = detail::method_of<Grain, Method>;
    std::vector<shared_buffer> claims;
    if (auto packed = method::pack_once(claims, arguments...)) {
      detail::send_with_buffers(*this, method::name(), std::move(*packed), std::move(claims));
    } else {
      refuse_send(std::move(packed.error()));
    }
  }
};

/// The type, for `node_main` or `embedded_options::grains`. Each activation's object comes from
/// `factory()` or `factory(grain_context&)`, which any thread may call.
template <class Grain, class Factory>
grain_type host(grain_options options, Factory factory) {
  return {grain_ref<Grain>::type_name, std::move(options),
          detail::behaviour_of<Grain>(std::move(factory))};
}

/// The same for a struct that its default constructor makes.
template <class Grain>
grain_type host(grain_options options = {}) {
  constexpr bool needs_no_factory = requires { new Grain(); };
  static_assert(needs_no_factory, "gpubridge: this grain has no default constructor, so give host "
                                  "a factory: gb::host<type>({}, [] { return type(...); })");
  if constexpr (needs_no_factory) {
    return host<Grain>(std::move(options), [] { return Grain(); });
  } else {
    return {};
  }
}

} // namespace gpubridge
