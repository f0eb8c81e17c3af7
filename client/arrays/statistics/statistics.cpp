// Statistics of all values, along an axis, and by key.

#include <gpubridge/statistics.hpp>

#include <algorithm>

#include "client/arrays/moving.hpp"
#include "client/arrays/reduction/tile_pass.hpp"
#include "client/arrays/statistics/bisection.hpp"
#include "client/arrays/statistics/grouping.hpp"
#include "client/arrays/statistics/ranking.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

namespace {

using client::array_list;
using client::axis_split;
using client::bound_formula;
using client::handle_access;
using client::joint_result;
using client::joint_view;
using client::result_sink;
using statistic_list = std::vector<statistic>;

/// Has `compute` give a result for each of the quantiles, and apart from them for each of the
/// others. Each call's results start with `shared` more, of which one set is kept.
template <class T>
future<std::vector<T>>
by_method(const statistic_list& wanted, const detail::anchor& keep, std::size_t shared,
          const std::function<future<std::vector<T>>(const statistic_list&)>& compute) {
  std::array<statistic_list, 2> lists;
  for (const auto& each : wanted) {
    lists.at(client::is_quantile(each) ? 1 : 0).push_back(each);
  }
  std::vector<future<std::vector<T>>> parts;
  for (const auto& each : lists) {
    if (!each.empty()) {
      parts.push_back(compute(each));
    }
  }
  return handle_access::anchored(when_all(std::move(parts)), keep)
      .transform([wanted, shared](const std::vector<std::vector<T>>& found) {
        std::vector<T> all;
        std::ranges::copy(std::span(found.front()).first(shared), std::back_inserter(all));
        std::array next{shared, shared};
        for (const auto& each : wanted) {
          all.push_back(client::is_quantile(each) ? found.back()[next[1]++]
                                                  : found.front()[next[0]++]);
        }
        return all;
      });
}

future<joint_result> across(const array_list& arrays, client::joint_steps_of steps) {
  return client::across_shards(client::fitted(arrays, arrays.front()->layout), std::move(steps));
}

future<std::vector<scalar>> quantiles_of(const bound_formula& values,
                                         const statistic_list& wanted) {
  return across(values.arrays,
                client::find_quantiles(values.arrays.front()->owner, values.code, wanted))
      .transform([](const joint_result& found) {
        std::vector<scalar> numbers;
        for (const auto each : detail::values_in<double>(found.data.front())) {
          numbers.push_back({dtype::f64, each});
        }
        return numbers;
      });
}

/// Gives for each statistic its value, and then the byte of its type.
future<joint_result> summarise(const client::summary& steps, const joint_view& view) {
  const auto sink = steps.sink_for(view.rows.parts.front().commands, 1, true);
  steps.reduce(view.by_elements(), &sink);
  return view.read({sink.report()}).transform([sink](const joint_result& found) {
    const auto& report = found.data.front();
    return sink.types_in(report).map([&](const std::vector<dtype>& types) {
      joint_result numbers;
      for (const auto type : types) {
        const auto stored = sink.section_in(report, numbers.data.size(), type);
        numbers.data.emplace_back(stored.begin(), stored.end())
            .push_back(static_cast<std::byte>(type));
      }
      return numbers;
    });
  });
}

future<std::vector<scalar>> summary_of(const bound_formula& values, const statistic_list& wanted) {
  const client::summary steps(values.arrays.front()->owner, values.code, wanted, std::nullopt);
  return across(values.arrays, std::bind_front(summarise, steps))
      .transform([](const joint_result& found) {
        std::vector<scalar> numbers;
        numbers.reserve(found.data.size());
        for (const auto& each : found.data) {
          numbers.push_back(client::scalar_at(static_cast<dtype>(each.back()), each));
        }
        return numbers;
      });
}

/// One for each part that has results.
std::vector<result_sink> sinks_along(const client::summary& steps, const axis_split& along,
                                     const client::spread& elements) {
  std::vector<result_sink> sinks;
  for (const auto& part :
       std::span(elements.parts).first(along.is_first ? 1 : elements.parts.size())) {
    const auto slabs = along.is_first ? 1 : part.count / (along.length * along.inner);
    sinks.push_back(steps.sink_for(part.commands, slabs, false));
  }
  return sinks;
}

void reduce_into(std::span<const result_sink> sinks, const axis_split& along,
                 const client::spread& elements, const client::summary& steps) {
  if (along.is_first) {
    steps.reduce(elements, sinks.data());
    return;
  }
  const auto slab = along.length * along.inner;
  for (auto sink = sinks.begin(); const auto& part : elements.parts) {
    steps.reduce_slabs({part.commands, 0, slab, part.buffers}, part.count / slab, *sink++);
  }
}

future<joint_result> arrays_of(const std::vector<result_sink>& sinks, const axis_split& along,
                               const joint_view& view) {
  std::vector<any_buffer> reports;
  std::ranges::transform(sinks, std::back_inserter(reports), &result_sink::report);
  return view.read(reports).transform([view, along, sinks](const joint_result& found) {
    return client::arrays_in(
        sinks, found.data, [&](dtype type, const std::vector<any_buffer>& sections) {
          const auto shape = client::array_shape::of({type, size_of(type)}, along.other_axes);
          return along.is_first ? view.array_of(shape, sections)
                                : view.array_alike(shape, sections);
        });
  });
}

future<joint_result> summarise_along(const client::summary& steps, const axis_split& along,
                                     const joint_view& view) {
  const auto elements = view.by_elements();
  const auto sinks = sinks_along(steps, along, elements);
  reduce_into(sinks, along, elements, steps);
  return arrays_of(sinks, along, view);
}

future<joint_result> bisect_along(const client::bisection& passes, const axis_split& along,
                                  const joint_view& view) {
  const auto elements = view.by_elements();
  const auto sinks = sinks_along(passes.steps(), along, elements);
  std::vector<queue> queues;
  std::ranges::transform(elements.parts, std::back_inserter(queues), &client::stretch::commands);
  passes.run(queues, sinks,
             [&](const client::summary& steps) { reduce_into(sinks, along, elements, steps); });
  return arrays_of(sinks, along, view);
}

future<array_list> repeatable_arrays(const array_list& inputs, const client::array_work& work) {
  return client::repeatable(inputs, work).transform([](joint_result made) {
    return std::move(made.arrays);
  });
}

future<array_list> groups_of(const array_list& arrays, const client::group_keys& keys,
                             const client::formula_code& values, const statistic_list& wanted) {
  return repeatable_arrays(arrays, [keys, values, wanted](const array_list& given) {
    return client::reduce_groups(given, keys, values, wanted);
  });
}

future<array_list> arrays_along(const bound_formula& values, const axis_split& along,
                                statistic_list wanted) {
  const auto& first = *values.arrays.front();
  const auto by = [&](const client::joint_steps_of& steps) {
    return repeatable_arrays(values.arrays,
                             [steps](const array_list& given) { return across(given, steps); });
  };
  if (client::is_quantile(wanted.front()) && first.size() != 0) {
    if (client::bisection::suits(wanted, along)) {
      return by(std::bind_front(bisect_along,
                                client::bisection(first.owner, values.code, wanted, along), along));
    }
    return groups_of(values.arrays, along, values.code, wanted)
        .transform([axes = along.other_axes](array_list made) {
          made.erase(made.begin());
          for (auto& each : made) {
            each = client::reshaped(each, axes);
          }
          return made;
        });
  }
  // Of no values, it has the type and the NaN of a mean.
  std::ranges::replace_if(wanted, client::is_quantile, statistic(statistic::mean));
  return by(std::bind_front(summarise_along,
                            client::summary(first.owner, values.code, wanted, along), along));
}

future<std::vector<any_sharded>>
as_handles(const statistic_list& wanted, const detail::anchor& keep, std::size_t shared,
           const std::function<future<array_list>(const statistic_list&)>& compute) {
  return by_method<client::array_ptr>(wanted, keep, shared, compute)
      .transform([alive = std::weak_ptr(keep)](const array_list& made) {
        std::vector<any_sharded> handles;
        handles.reserve(made.size());
        for (const auto& each : made) {
          handles.emplace_back(detail::handle(each, alive.lock()));
        }
        return handles;
      });
}

} // namespace

future<std::vector<scalar>> statistics(const formula& values, const statistic_list& wanted) {
  const auto bound = client::bind(values);
  if (const auto sound = bound.and_then([&](const bound_formula& given) {
        return client::check_statistics(given.code, wanted, given.arrays.front()->size());
      });
      !sound) {
    return future<std::vector<scalar>>(fail(sound.error()));
  }
  return by_method<scalar>(wanted, bound->keep, 0, [&](const statistic_list& alike) {
    return (client::is_quantile(alike.front()) ? quantiles_of : summary_of)(*bound, alike);
  });
}

future<scalar> reduce(const formula& values, const statistic& wanted) {
  return statistics(values, {wanted}).transform([](const std::vector<scalar>& one) {
    return one[0];
  });
}

future<std::vector<any_sharded>> statistics_along(const formula& values, int axis,
                                                  const statistic_list& wanted) {
  const auto bound = client::bind(values);
  const auto along = bound.and_then([&](const bound_formula& given) {
    return axis_split::of(given.arrays.front()->axes(), axis)
        .and_then([&](const axis_split& split) {
          return client::check_statistics(given.code, wanted, split.length).map([&] {
            return split;
          });
        });
  });
  if (!along) {
    return future<std::vector<any_sharded>>(fail(along.error()));
  }
  return as_handles(wanted, bound->keep, 0, [&](const statistic_list& alike) {
    return arrays_along(*bound, *along, alike);
  });
}

future<any_sharded> reduce_along(const formula& values, int axis, const statistic& wanted) {
  return statistics_along(values, axis, {wanted})
      .transform([](const std::vector<any_sharded>& one) { return one[0]; });
}

future<grouped<std::vector<any_sharded>>>
statistics_by_key(const formula& keys, const formula& values, const statistic_list& wanted) {
  using groups = grouped<std::vector<any_sharded>>;
  const auto by = client::bind(keys, "keys");
  const auto bound = by.and_then([&](const bound_formula&) { return client::bind(values); });
  const auto sound = bound.and_then([&](const bound_formula& given) {
    return client::check_alike(*by->arrays.front(), "the keys", *given.arrays.front(), "the values")
        .and_then([&] { return client::check_ordered(by->code.known_type().value_or(dtype::i64)); })
        .and_then([&] { return client::check_statistics(given.code, wanted, 1); });
  });
  if (!sound) {
    return future<groups>(fail(sound.error()));
  }
  auto arrays = bound->arrays;
  arrays.insert(arrays.end(), by->arrays.begin(), by->arrays.end());
  return as_handles(wanted, bound->keep, 1,
                    [&](const statistic_list& alike) {
                      return groups_of(arrays, by->code, bound->code, alike);
                    })
      .transform([](const std::vector<any_sharded>& made) {
        return groups{made.front(), {made.begin() + 1, made.end()}};
      });
}

future<grouped<any_sharded>> reduce_by_key(const formula& keys, const formula& values,
                                           const statistic& wanted) {
  return statistics_by_key(keys, values, {wanted})
      .transform([](const grouped<std::vector<any_sharded>>& found) {
        return grouped<any_sharded>{found.keys, found.values[0]};
      });
}

} // namespace gpubridge
