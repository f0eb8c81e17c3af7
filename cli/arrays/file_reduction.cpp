#include "cli/arrays/file_reduction.hpp"

#include <algorithm>
#include <numeric>

#include "client/arrays/moving.hpp"
#include "client/arrays/statistics/grouping.hpp"
#include "client/arrays/statistics/streamed_summary.hpp"

namespace gpubridge::cli {

namespace {

using client::axis_split;
using client::formula_code;
using client::handle_access;
using portions = std::vector<reducer_portion>;

/// Of a reduction by key, which the client holds until it is done.
constexpr std::uint64_t batch_bytes = std::uint64_t{32} << 20U;
/// The same for what is only on its way to the devices.
constexpr std::uint64_t upload_elements = std::uint64_t{1} << 20U;

detail::element element_of(const array_reader& file) {
  return {file.type(), size_of(file.type())};
}

std::size_t value_files(const reduction_request& request, file_set& inputs) {
  return inputs.files().size() - (request.has_keys ? 1 : 0);
}

result<formula_code> values_code(const reduction_request& request, file_set& inputs) {
  std::vector<formula_code::input> named;
  for (const auto& file : std::span(inputs.files()).first(value_files(request, inputs))) {
    named.push_back({{file_names[named.size()]}, element_of(file)});
  }
  return formula_code::make("formula", request.map, std::move(named));
}

/// Raw data from a pipe counts as having one element.
result<std::optional<axis_split>> axis_of(const reduction_request& request,
                                          const file_set& inputs) {
  if (!request.axis) {
    return std::nullopt;
  }
  return axis_split::of(inputs.shape().value_or(array_shape{1}), *request.axis)
      .map([](axis_split found) { return std::optional(std::move(found)); });
}

std::vector<std::uint64_t> element_sizes(file_set& inputs) {
  std::vector<std::uint64_t> sizes;
  for (const auto& file : inputs.files()) {
    sizes.push_back(size_of(file.type()));
  }
  return sizes;
}

portions portions_of(const any_sharded& array) {
  portions all;
  for (const auto& part : array.read_shards()) {
    all.push_back({part.queue.device().info(), part.data.size_bytes() / size_of(array.type())});
  }
  return all;
}

/// One file, and one of the operations that a `reducer` has.
result<portions> by_reducer(const cluster& nodes, const reduction_request& request,
                            file_set& inputs, array_output& values) {
  const auto type = inputs.files().front().type();
  const auto reduction =
      nodes.reducer(type, static_cast<reduce_op>(request.wanted.which), request.map);
  return inputs
      .read(
          [&] { return piece_bytes / size_of(type); },
          [&](const std::vector<shared_bytes>& chunks, bool) { return reduction.feed(chunks[0]); })
      .and_then([&] { return reduction.finish().get(); })
      .and_then([&](const scalar& found) { return values.add(found.type, stored(found)); })
      .map([&] { return reduction.portions(); });
}

result<portions> streamed(const cluster& nodes, const formula_code& code, statistic wanted,
                          std::optional<axis_split> along, file_set& inputs, array_output& values) {
  const auto shape = along ? along->other_axes : array_shape();
  const bool is_empty = inputs.shape() && volume(*inputs.shape()) == 0;
  if (along && is_empty) {
    // Even a result of no elements has a type.
    along = axis_split{.inner = std::max<std::uint64_t>(volume(shape), 1)};
  }
  if (client::is_quantile(wanted)) {
    wanted = statistic::mean; // Of no values, it has the same type and the same NaN.
  }
  values.set_shape(shape);
  client::streamed_summary steps(nodes, code, element_sizes(inputs), wanted, along,
                                 [&](dtype type, std::span<const std::byte> piece) {
                                   return values.add(
                                       type, piece.first(volume(shape) == 0 ? 0 : piece.size()));
                                 });
  return inputs
      .read([&] { return steps.chunk_elements(); },
            [&](const std::vector<shared_bytes>& chunks, bool) { return steps.feed(chunks); })
      .and_then([&] {
        return is_empty ? result<void>()
                        : client::check_statistics(code, {&wanted, 1}, inputs.elements_read());
      })
      .and_then([&] { return steps.finish(); })
      .map([&] { return steps.portions(); });
}

/// Arrays of one partition, which can be made again for as long as they live.
client::array_list scattered(const cluster& nodes, file_set& inputs,
                             const std::vector<shared_bytes>& chunks) {
  client::array_list arrays;
  const auto count = chunks.front().size() / size_of(inputs.files().front().type());
  const auto sizes = element_sizes(inputs);
  const auto layout = client::partition::plan(nodes, {}, count, std::ranges::max(sizes), false);
  for (const auto& file : inputs.files()) {
    const auto send = [data = chunks[arrays.size()], each = size_of(file.type())](
                          const client::shard_view& view, const any_buffer& into) {
      view.commands.write(into, data.slice(view.place.first_row * each, into.size_bytes()));
    };
    arrays.push_back(
        layout ? client::array_state::create(nodes, *layout, {element_of(file)}, {}, send, true)
               : client::array_state::failed(nodes, {element_of(file)}, count, layout.error()));
  }
  return arrays;
}

any_sharded handle_of(const cluster& nodes, const client::array_ptr& array) {
  return any_sharded({array, handle_access::anchor(nodes)});
}

void add_portions(portions& all, const portions& more) {
  for (const auto& each : more) {
    const auto known = std::ranges::find_if(all, [&](const reducer_portion& other) {
      return other.device.node == each.device.node && other.device.name == each.device.name;
    });
    (known != all.end() ? *known : all.emplace_back(reducer_portion{each.device})).elements +=
        each.elements;
  }
}

/// The client keeps a record for each key, which each batch brings up to date.
result<portions> in_batches(const cluster& nodes, const formula_code& code, const statistic& wanted,
                            file_set& inputs, array_output& values, array_output& keys) {
  const auto by = formula_code::make("keys", {}, {{"x", element_of(inputs.files().back())}});
  const auto sizes = element_sizes(inputs);
  const auto leaf_bytes = client::keyed_leaf * std::reduce(sizes.begin(), sizes.end());
  client::grouping_options options;
  portions shares;
  const auto take = [&](const std::vector<shared_bytes>& chunks, bool is_last) {
    options.first = inputs.elements_read();
    options.gives_records = !is_last;
    const auto arrays = scattered(nodes, inputs, chunks);
    const auto work = [by = *by, code, wanted, options](const client::array_list& given) {
      return client::reduce_groups(given, by, code, {&wanted, 1}, options);
    };
    return client::repeatable(arrays, work).get().and_then([&](const client::joint_result& found) {
      add_portions(shares, portions_of(handle_of(nodes, arrays.front())));
      bytes records;
      for (const auto& part : found.data) {
        records.insert(records.end(), part.begin(), part.end());
      }
      options.earlier = shared_bytes(std::move(records));
      return !is_last ? result<void>()
                      : keys.download(handle_of(nodes, found.arrays[0])).and_then([&] {
                          return values.download(handle_of(nodes, found.arrays[1]));
                        });
    });
  };
  // Batches grow with the records, so that sorting those again never costs more than the rest.
  return inputs
      .read(
          [&] {
            return client::keyed_leaf *
                   client::groups_of(std::max(batch_bytes, options.earlier.size()), leaf_bytes);
          },
          take)
      .map([&] { return shares; });
}

result<void> write_rows(const any_sharded& array, std::uint64_t first, const shared_bytes& data) {
  const auto each = size_of(array.type());
  std::vector<future<void>> written;
  for (const auto& part : array.read_shards()) {
    const auto from = std::max(first, part.first_element) * each;
    const auto end = std::min((first * each) + data.size(),
                              (part.first_element * each) + part.data.size_bytes());
    if (from < end) {
      part.queue.write(part.data.slice_bytes(from - (part.first_element * each), end - from),
                       data.slice(from - (first * each), end - from));
      written.push_back(part.queue.flush());
    }
  }
  return when_all(std::move(written)).get();
}

result<std::vector<any_sharded>> uploaded(const cluster& nodes, file_set& inputs) {
  std::vector<any_sharded> arrays;
  const auto& shape = inputs.shape();
  if (!shape || volume(*shape) == 0) {
    return inputs
        .read([] { return UINT64_MAX / 16; },
              [&](const std::vector<shared_bytes>& whole, bool) {
                for (const auto& each : scattered(nodes, inputs, whole)) {
                  arrays.push_back(handle_of(nodes, each));
                }
                return result<void>();
              })
        .map([&] { return arrays; });
  }
  const auto row_length = client::array_shape::of({}, *shape).row_length;
  const auto sizes = element_sizes(inputs);
  const auto layout = client::partition::plan(nodes, {row_length}, volume(*shape) / row_length,
                                              std::ranges::max(sizes), false);
  if (!layout) {
    return fail(layout.error().code,
                layout.error().message + ", and a quantile cannot be streamed");
  }
  for (const auto& file : inputs.files()) {
    arrays.push_back(
        handle_of(nodes, client::array_state::create(
                             nodes, *layout, {element_of(file), row_length, shape}, {},
                             [](const client::shard_view&, const any_buffer&) {}, false)));
  }
  const auto write = [&](const std::vector<shared_bytes>& chunks, bool) {
    result<void> outcome;
    for (std::size_t file = 0; outcome && file < chunks.size(); ++file) {
      outcome = write_rows(arrays[file], inputs.elements_read(), chunks[file]);
    }
    return outcome;
  };
  return inputs.read([] { return upload_elements; }, write).map([&] { return arrays; });
}

result<void> of_resident(const std::vector<any_sharded>& arrays, const reduction_request& request,
                         array_output& values, array_output& keys) {
  std::vector<operand> named;
  for (const auto& each : std::span(arrays).first(arrays.size() - (request.has_keys ? 1 : 0))) {
    named.emplace_back(std::string{file_names[named.size()]}, each);
  }
  const formula mapped(request.map, std::move(named));
  if (request.has_keys) {
    return reduce_by_key(arrays.back(), mapped, request.wanted)
        .get()
        .and_then([&](const auto& found) {
          return keys.download(found.keys).and_then([&] { return values.download(found.values); });
        });
  }
  if (request.axis) {
    return reduce_along(mapped, *request.axis, request.wanted)
        .get()
        .and_then([&](const auto& found) { return values.download(found); });
  }
  return reduce(mapped, request.wanted).get().and_then([&](const scalar& found) {
    return values.add(found.type, stored(found));
  });
}

} // namespace

result<void> check_request(const reduction_request& request, file_set& inputs) {
  if (request.has_keys && is_complex(inputs.files().back().type())) {
    return fail(errc::invalid_argument,
                inputs.files().back().name() + ": complex numbers have no order, so are no keys");
  }
  return values_code(request, inputs).and_then([&](const formula_code& code) {
    return axis_of(request, inputs).and_then([&](const std::optional<axis_split>& along) {
      const auto all = inputs.shape() && !request.has_keys ? volume(*inputs.shape()) : 1;
      return client::check_statistics(code, {&request.wanted, 1}, along ? along->length : all);
    });
  });
}

result<portions> reduce_files(const cluster& nodes, const reduction_request& request,
                              file_set& inputs, array_output& values, array_output& keys) {
  const bool is_empty = inputs.shape() && volume(*inputs.shape()) == 0;
  if (client::is_quantile(request.wanted) && (request.has_keys || !is_empty)) {
    return uploaded(nodes, inputs).and_then([&](const std::vector<any_sharded>& arrays) {
      return of_resident(arrays, request, values, keys).map([&] { return portions_of(arrays[0]); });
    });
  }
  if (inputs.files().size() == 1 && !request.axis && request.wanted.which <= statistic::argmax) {
    return by_reducer(nodes, request, inputs, values);
  }
  return values_code(request, inputs).and_then([&](const formula_code& code) {
    if (request.has_keys) {
      return in_batches(nodes, code, request.wanted, inputs, values, keys);
    }
    return axis_of(request, inputs).and_then([&](const std::optional<axis_split>& along) {
      return streamed(nodes, code, request.wanted, along, inputs, values);
    });
  });
}

} // namespace gpubridge::cli
