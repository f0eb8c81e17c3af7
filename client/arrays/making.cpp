// The ways to make a sharded array, and to launch on one.

#include <algorithm>

#include <fmt/core.h>

#include "client/arrays/array_kernels.hpp"
#include "client/arrays/moving.hpp"
#include "client/arrays/reduction/tile_pass.hpp"
#include "client/arrays/replica_set.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

namespace {

using client::array_state;
using client::handle_access;
using client::partition;
using client::shard_view;
using layout_ptr = std::shared_ptr<partition>;
using client::array_ptr;
using client::lay_out;
using client::layout_of;

/// Has the arrays that are only read moved to `layout`.
result<void> fit(std::vector<client::array_use>& uses, const layout_ptr& layout) {
  for (const auto& use : uses) {
    if (use.array->layout->rows() != layout->rows()) {
      return fail(errc::argument_mismatch,
                  fmt::format("the arrays have {} and {} rows, but need as many", layout->rows(),
                              use.array->layout->rows()));
    }
    if (use.is_written && use.array->layout != layout) {
      return fail(errc::argument_mismatch, "the arrays that are written have different partitions; "
                                           "make one with `like` set to the other");
    }
  }
  for (auto& use : uses) {
    use.array = client::fitted({use.array}, layout).front();
  }
  return {};
}

array_ptr or_failed(result<array_ptr> made, const cluster& owner, const client::array_shape& shape,
                    std::uint64_t rows) {
  return made ? std::move(*made) : array_state::failed(owner, shape, rows, made.error());
}

result<void> check_parts(const cluster& owner, const std::vector<shard>& parts,
                         const client::array_shape& shape) {
  const auto row_bytes = client::saturating_product(shape.row_length, shape.element.size_bytes);
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const auto& data = parts[index].data;
    const auto& where = *handle_access::state(parts[index].queue)->device;
    const auto refused = [&](errc code, const std::string& why) {
      return fail(code, fmt::format("part {} of an array {}", index, why));
    };
    if (auto cause = where.node->closed_by()) {
      return fail(std::move(*cause));
    }
    if (data.is_null() || !handle_access::state(data)->is_on(where) ||
        where.client.lock() != handle_access::state(owner)) {
      return refused(errc::invalid_argument,
                     "needs a queue of this client, and a buffer on that queue's device");
    }
    if (data.type() != shape.element.type ||
        handle_access::element_bytes(data) != shape.element.size_bytes) {
      return refused(errc::argument_mismatch, "has another type than part 0");
    }
    if (row_bytes == 0 || data.size_bytes() % row_bytes != 0) {
      return refused(errc::invalid_argument,
                     fmt::format("has {} bytes, which are no whole number of rows of {} elements",
                                 data.size_bytes(), shape.row_length));
    }
    if (handle_access::offset(data) % 16 != 0) {
      return refused(errc::invalid_argument, "is a slice that starts at no multiple of 16 bytes");
    }
  }
  return {};
}

} // namespace

any_sharded cluster::scatter(dtype type, const shared_bytes& values, const sharding& how) const {
  if (const auto whole = client::check_whole_elements(type, values.size()); !whole) {
    return any_sharded(
        {array_state::failed(*this, {{type, size_of(type)}}, 0, whole.error()), keep()});
  }
  return scatter_elements({type, size_of(type)}, values, how);
}

any_sharded cluster::scatter_elements(detail::element element, const shared_bytes& values,
                                      const sharding& how) const {
  const auto count = values.size() / element.size_bytes;
  const auto rows = count / std::max<std::uint64_t>(how.row_length, 1);
  const auto row_bytes = how.row_length * element.size_bytes;
  auto made = lay_out(*this, how, layout_of(how.like), rows, element.size_bytes, false)
                  .and_then([&](layout_ptr layout) -> result<array_ptr> {
                    if (count % how.row_length != 0) {
                      return fail(errc::invalid_argument,
                                  fmt::format("{} elements are no whole number of rows of {}",
                                              count, how.row_length));
                    }
                    return array_state::create(
                        *this, std::move(layout), {element, how.row_length}, {},
                        [&](const shard_view& view, const any_buffer& into) {
                          view.commands.write(into, values.slice(view.place.first_row * row_bytes,
                                                                 into.size_bytes()));
                        },
                        false);
                  });
  return any_sharded({or_failed(std::move(made), *this, {element, how.row_length}, rows), keep()});
}

any_sharded cluster::generate_elements(detail::element element, const any_kernel& code,
                                       std::uint64_t rows, const sharding& how,
                                       std::vector<detail::shard_argument> arguments) const {
  auto uses = client::take_arrays(arguments);
  const client::array_shape shape{element, how.row_length};
  const auto like =
      how.like == nullptr && !uses.empty() ? uses.front().array->layout : layout_of(how.like);
  auto made = lay_out(*this, how, like, rows, element.size_bytes, true)
                  .and_then([&](const layout_ptr& layout) -> result<array_ptr> {
                    for (const auto& use : uses) {
                      if (use.is_written) {
                        return fail(errc::invalid_argument,
                                    "a generator takes other arrays by pointers to const");
                      }
                    }
                    return fit(uses, layout).map([&] {
                      client::array_list inputs(uses.size());
                      std::ranges::transform(uses, inputs.begin(), &client::array_use::array);
                      const auto fill = [kernel = handle_access::with_anchor(code), arguments](
                                            const shard_view& view, const any_buffer& into) {
                        client::launch_on_shard(
                            view, kernel, {into, view.place.rows, view.place.first_row}, arguments);
                      };
                      return array_state::create(*this, layout, shape, inputs, fill, true);
                    });
                  });
  return any_sharded({or_failed(std::move(made), *this, shape, rows), keep()});
}

any_sharded cluster::assemble(const std::vector<shard>& parts, std::uint64_t row_length) const {
  if (parts.empty()) {
    const error cause{errc::invalid_argument, "an array needs at least one part"};
    return any_sharded({array_state::failed(*this, {}, 0, cause), keep()});
  }
  const auto& model = parts.front().data;
  client::array_shape shape{{model.type(), handle_access::element_bytes(model)}, row_length};
  if (const auto sound = check_parts(*this, parts, shape); !sound) {
    return any_sharded({array_state::failed(*this, {shape.element}, 0, sound.error()), keep()});
  }
  const bool is_empty =
      std::ranges::all_of(parts, [](const shard& each) { return each.data.size_bytes() == 0; });
  std::vector<std::pair<shard, partition::slot>> pieces;
  std::vector<partition::slot> slots;
  for (std::uint64_t first = 0; const auto& each : parts) {
    const auto rows = each.data.size_bytes() / shape.element.size_bytes / row_length;
    if (rows != 0 || (is_empty && slots.empty())) {
      const auto commands = handle_access::with_anchor(each.queue);
      slots.push_back({first, rows, commands.device()});
      pieces.emplace_back(shard{commands, handle_access::with_anchor(each.data)}, slots.back());
    }
    first += rows;
  }
  auto made = array_state::adopt(*this, partition::of(*this, {}, std::move(slots)), shape, pieces);
  made->mark_written();
  made->watch_buffers();
  return any_sharded({std::move(made), keep()});
}

future<void> cluster::launch_on_shards(const any_kernel& code,
                                       std::vector<detail::shard_argument> arguments) const {
  auto uses = client::take_arrays(arguments);
  const auto written = std::ranges::find_if(uses, &client::array_use::is_written);
  const auto sound =
      uses.empty()
          ? fail(errc::invalid_argument, "a launch on every shard needs a sharded array")
          : fit(uses, layout_ptr((written != uses.end() ? *written : uses.front()).array->layout));
  if (!sound) {
    return future<void>(sound);
  }
  auto launched = client::on_shards(std::move(uses), [kernel = handle_access::with_anchor(code),
                                                      arguments](const shard_view& view) {
    client::launch_on_shard(view, kernel, {}, arguments);
    return std::vector<future<bytes>>();
  });
  return handle_access::anchored(std::move(launched).transform([](const client::shard_results&) {}),
                                 keep());
}

any_sharded any_sharded::map_elements(detail::element result, const std::string& function) const {
  const auto& from = *state();
  const client::array_shape shape{result, from.shape.row_length, from.shape.axes};
  auto made =
      client::check_known(from.shape.element)
          .and_then([&] { return client::check_known(result); })
          .map([&] {
            const auto fill = [kernel = client::map_kernels(from.owner, from.shape.element, result,
                                                            function)["map_elements"],
                               from_bytes = from.shape.element.size_bytes,
                               shape](const shard_view& view, const any_buffer& into) {
              const std::uint64_t count = view.place.rows * shape.row_length;
              view.commands.launch_with(
                  kernel, client::map_shape(from_bytes, shape.element.size_bytes, count),
                  std::array<argument, 3>{into, count, view.buffers[0]});
            };
            return array_state::create(from.owner, from.layout, shape, {state()}, fill, true,
                                       client::coverage::whole);
          });
  return any_sharded({or_failed(std::move(made), from.owner, shape, rows()), keep()});
}

} // namespace gpubridge
