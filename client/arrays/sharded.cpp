#include <gpubridge/sharded.hpp>

#include <fmt/core.h>

#include "client/arrays/moving.hpp"
#include "client/arrays/reduction/tile_pass.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

namespace {

using client::handle_access;
using client::shard_results;
using client::shard_view;
using client::tile_bytes;

/// The subtrees of the tiles, in their order. A shard that ends within a tile gets the rest of it
/// from the next.
future<client::joint_result> reduce_split_tiles(const client::tile_pass& pass,
                                                const client::joint_view& view) {
  const auto elements = view.by_elements();
  const auto per_tile = tile_bytes / elements.unit_bytes[0];
  std::vector<future<bytes>> subtrees;
  for (const auto& owned : elements.in_groups(per_tile)) {
    for (const auto& each : owned) {
      subtrees.push_back(
          pass.run_and_combine(each.commands, each.buffers[0], each.first / per_tile));
    }
  }
  subtrees.push_back(view.read({}).transform([](const client::joint_result&) { return bytes(); }));
  return when_all(std::move(subtrees)).transform([](std::vector<bytes> found) {
    return client::joint_result{std::move(found)};
  });
}

future<std::vector<bytes>> reduce_tiles(const client::tile_pass& pass,
                                        const client::array_ptr& array) {
  const auto row_bytes = array->shape.row_length * array->shape.element.size_bytes;
  for (std::size_t index = 1; index < array->layout->size(); ++index) {
    if (array->layout->at(index).first_row * row_bytes % tile_bytes != 0) {
      return client::across_shards({array}, std::bind_front(reduce_split_tiles, pass))
          .transform([](client::joint_result found) { return std::move(found.data); });
    }
  }
  const auto reduce_shard = [pass, row_bytes](const shard_view& view) {
    std::vector<future<bytes>> own;
    own.push_back(pass.run_and_combine(view.commands, view.buffers[0],
                                       view.place.first_row * row_bytes / tile_bytes));
    return own;
  };
  return client::on_shards({{array}}, reduce_shard).transform([](shard_results shards) {
    std::vector<bytes> found;
    for (auto& each : shards) {
      found.push_back(std::move(each[0]));
    }
    return found;
  });
}

std::string name_of(const detail::element& element) {
  return element.type == dtype::opaque ? fmt::format("a struct of {} bytes", element.size_bytes)
                                       : std::string(to_string(element.type));
}

/// The same buffers and queues. An array of the application's own buffers knows only the size of
/// their struct.
client::array_ptr with_named_struct(client::array_state& array, const detail::element& named) {
  std::vector<std::pair<shard, client::partition::slot>> parts;
  for (std::size_t index = 0; index < array.layout->size(); ++index) {
    const auto place = array.layout->at(index);
    parts.emplace_back(array.piece_at(index, place), place);
  }
  auto same = client::array_state::adopt(array.owner, array.layout,
                                         {named, array.shape.row_length, array.shape.axes}, parts);
  same->mark_written();
  same->watch_buffers();
  array.watch_buffers();
  return same;
}

std::shared_ptr<client::array_state> as_elements(const std::shared_ptr<client::array_state>& array,
                                                 const detail::element& wanted) {
  const auto& [own, row_length, axes] = array->shape;
  if (own.type == wanted.type && own.size_bytes == wanted.size_bytes) {
    const bool gains_name = own.name == nullptr && wanted.name != nullptr && array->version() != 0;
    return gains_name ? with_named_struct(*array, wanted) : array;
  }
  return client::array_state::failed(
      array->owner, {wanted, row_length, axes}, array->layout->rows(),
      {errc::argument_mismatch, fmt::format("an array of {} was taken for one of {}; map converts",
                                            name_of(own), name_of(wanted))});
}

} // namespace

any_sharded::any_sharded(const any_sharded& untyped, detail::element wanted)
    : handle(as_elements(untyped.state(), wanted), untyped.keep()) {}

dtype any_sharded::type() const {
  return state()->shape.element.type;
}

std::uint64_t any_sharded::size() const {
  return rows() * row_length();
}

std::uint64_t any_sharded::rows() const {
  return state()->layout->rows();
}

std::uint64_t any_sharded::row_length() const {
  return state()->shape.row_length;
}

std::vector<std::uint64_t> any_sharded::shape() const {
  return state()->axes();
}

any_sharded any_sharded::reshape(std::vector<std::uint64_t> lengths) const {
  return any_sharded({client::reshaped(state(), std::move(lengths)), keep()});
}

std::vector<shard> any_sharded::shards() const {
  auto parts = read_shards();
  state()->mark_written();
  state()->watch_buffers();
  return parts;
}

std::vector<shard> any_sharded::read_shards() const {
  std::vector<shard> parts;
  for (std::size_t index = 0; index < state()->layout->size(); ++index) {
    const auto part = state()->piece_at(index, state()->layout->at(index));
    parts.push_back({handle_access::with_anchor(part.queue, keep()),
                     handle_access::with_anchor(part.data, keep()), part.first_element});
  }
  return parts;
}

future<void> any_sharded::ready() const {
  auto answered = client::on_shards({{state()}}, [](const shard_view& view) {
    // A command, since a queue with none does not notice that its device has gone.
    std::vector<future<bytes>> nothing;
    nothing.push_back(view.commands.download(buffer<std::byte>(view.buffers[0].slice_bytes(0, 0))));
    return nothing;
  });
  return handle_access::anchored(std::move(answered).transform([](const shard_results&) {}),
                                 keep());
}

future<bytes> any_sharded::gather_bytes() const {
  auto parts = client::on_shards({{state()}}, [](const shard_view& view) {
    std::vector<future<bytes>> all;
    all.push_back(view.commands.download(buffer<std::byte>(view.buffers[0])));
    return all;
  });
  return handle_access::anchored(std::move(parts), keep())
      .transform([size = size() * state()->shape.element.size_bytes](shard_results shards) {
        bytes whole;
        whole.reserve(size);
        for (auto& each : shards) {
          whole.insert(whole.end(), each[0].begin(), each[0].end());
          each.clear();
        }
        return whole;
      });
}

future<scalar> any_sharded::reduce(reduce_op op, const std::string& map) const {
  if (const auto sound = client::check_reduction(type(), op, map); !sound) {
    return future<scalar>(fail(sound.error()));
  }
  const client::tile_pass pass(state()->owner, type(), op, map);
  return handle_access::anchored(reduce_tiles(pass, state()), keep())
      .transform([combiner = client::tile_combiner(type(), op, !map.empty()),
                  count = size()](const std::vector<bytes>& found) mutable {
        for (const auto& run : found) {
          for (const auto& each : detail::values_in<client::subtree>(run)) {
            combiner.add(each);
          }
        }
        return combiner.finish(count);
      });
}

} // namespace gpubridge
