#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <gpubridge/grain.hpp>

namespace gpubridge {

namespace detail {

struct fan_out_plan {
  std::string type;
  std::shared_ptr<const std::vector<std::string>> keys;
  std::string method;
  result<bytes> arguments;
  /// Hears each call's outcome in the order of the keys, one at a time. A failure or a throw ends
  /// the whole.
  std::function<result<void>(result<bytes>)> take;
};

future<void> fan_out(const cluster& client, fan_out_plan plan);

} // namespace detail

/// Grains of one type, to be called together. The calls are this client's own, and at most 1,024
/// are under way at a time, so a call that is made before the future is ready may pass them.
/// Cancelling the future, or its deadline, drops those that have not started.
template <class Grain>
class grain_set {
public:
  /// A key that comes twice is called twice.
  grain_set(cluster client, std::vector<std::string> keys)
      : client_(std::move(client)),
        keys_(std::make_shared<const std::vector<std::string>>(std::move(keys))) {}

  /// Valid while this handle lives.
  const std::vector<std::string>& keys() const { return *keys_; }

  /// `combine(combine(initial, first answer), second answer)` and so on, in the order of the keys,
  /// or the first failure in that order. `combine` runs on a thread of the runtime, where it must
  /// not block.
  template <auto Method, class Total, class Combine, class... Arguments>
  future<Total> reduce(Total initial, Combine combine, const Arguments&... arguments) const {
    using answer = answer_to<Method>;
    static_assert(!std::is_void_v<answer>, "gpubridge: the method has no answer to reduce");
    if constexpr (std::is_void_v<answer>) {
      return future<Total>(std::move(initial));
    } else {
      auto add = [combine = std::move(combine)](Total& total, result<answer> next) mutable {
        return std::move(next).map(
            [&](answer&& value) { total = combine(std::move(total), std::move(value)); });
      };
      return gather<Method>(std::move(initial), std::move(add), arguments...);
    }
  }

  /// The answers in the order of the keys (nothing for a method that has none), or the first
  /// failure in that order.
  template <auto Method, class... Arguments>
  future<detail::joined_value<typename detail::shape_for<Method>::answer>>
  call(const Arguments&... arguments) const {
    using answer = answer_to<Method>;
    if constexpr (std::is_void_v<answer>) {
      const auto check = [](bool&, result<void> next) { return next; };
      return gather<Method>(true, check, arguments...).transform([](bool) {});
    } else {
      const auto append = [](std::vector<answer>& all, result<answer> next) {
        return std::move(next).map([&](answer value) { all.push_back(std::move(value)); });
      };
      return gather<Method>(std::vector<answer>(), append, arguments...);
    }
  }

  /// Each key's answer or failure. No failure keeps the others from being called.
  template <auto Method, class... Arguments>
  future<std::vector<result<typename detail::shape_for<Method>::answer>>>
  call_each(const Arguments&... arguments) const {
    using entry = result<answer_to<Method>>;
    const auto append = [](std::vector<entry>& all, entry next) {
      all.push_back(std::move(next));
      return result<void>();
    };
    return gather<Method>(std::vector<entry>(), append, arguments...);
  }

private:
  template <auto Method>
  using answer_to = typename detail::shape_for<Method>::answer;

  template <auto Method, class Total, class Add, class... Arguments>
  future<Total> gather(Total initial, Add add, const Arguments&... arguments) const {
    using method = detail::method_of<Grain, Method>;
    const auto total = std::make_shared<Total>(std::move(initial));
    auto take = [total, add = std::make_shared<Add>(std::move(add))](const result<bytes>& given) {
      return (*add)(*total, given.and_then(method::read_answer));
    };
    return detail::fan_out(client_, {grain_ref<Grain>::type_name, keys_, method::name(),
                                     method::pack(arguments...), std::move(take)})
        .transform([total] { return std::move(*total); });
  }

  cluster client_;
  std::shared_ptr<const std::vector<std::string>> keys_;
};

} // namespace gpubridge
