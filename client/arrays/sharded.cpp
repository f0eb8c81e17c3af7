#include <gpubridge/sharded.hpp>

#include <fmt/core.h>

#include "client/arrays/array_state.hpp"
#include "client/arrays/reduction/tile_pass.hpp"
#include "client/async/relay.hpp"
#include "client/session/cluster_state.hpp"
#include "client/streams/job_balancer.hpp"

namespace gpubridge {

namespace {

using client::handle_access;
using client::shard_results;
using client::shard_view;
using client::tile_bytes;

/// A shard's bytes before its first whole tile, the subtrees of its tiles, and its bytes after
/// them.
std::vector<future<bytes>> reduce_shard(const client::tile_pass& pass, const shard_view& view,
                                        std::uint64_t row_bytes, bool is_last) {
  const auto& data = view.buffers[0];
  const auto head =
      std::min((tile_bytes - (view.place.first_row * row_bytes % tile_bytes)) % tile_bytes,
               data.size_bytes());
  const auto tail = is_last ? 0 : (data.size_bytes() - head) % tile_bytes;
  const auto body = data.size_bytes() - head - tail;
  const auto fetch = [&](std::uint64_t offset, std::uint64_t count) {
    return count != 0 ? view.commands.download(buffer<std::byte>(data.slice_bytes(offset, count)))
                      : future<bytes>(bytes());
  };
  std::vector<future<bytes>> parts;
  parts.push_back(fetch(0, head));
  parts.push_back(
      body != 0 || data.size_bytes() == 0
          ? pass.run_and_combine(view.commands, data.slice_bytes(head, body),
                                 ((view.place.first_row * row_bytes) + head) / tile_bytes)
          : future<bytes>(bytes()));
  parts.push_back(fetch(head + body, tail));
  return parts;
}

/// An array's partials in order, with gaps for the tiles that lie on several shards.
struct tile_list {
  explicit tile_list(const shard_results& shards) {
    for (const auto& parts : shards) {
      add_fragment(parts[0]);
      const auto own = detail::values_in<client::subtree>(parts[1]);
      partials.insert(partials.end(), own.begin(), own.end());
      add_fragment(parts[2]);
    }
  }

  void add_fragment(const bytes& fragment) {
    if (!fragment.empty() && split_tiles.size() % tile_bytes == 0) {
      gaps.push_back(partials.size());
      partials.emplace_back();
    }
    split_tiles.insert(split_tiles.end(), fragment.begin(), fragment.end());
  }

  std::vector<client::subtree> partials;
  std::vector<std::size_t> gaps;
  bytes split_tiles;
};

std::string name_of(const detail::element& element) {
  return element.type == dtype::opaque ? fmt::format("a struct of {} bytes", element.size_bytes)
                                       : std::string(to_string(element.type));
}

std::shared_ptr<client::array_state> as_elements(const std::shared_ptr<client::array_state>& array,
                                                 const detail::element& wanted) {
  const auto& [own, row_length] = array->shape;
  if (own.type == wanted.type && own.size_bytes == wanted.size_bytes) {
    return array;
  }
  return client::array_state::failed(
      array->owner, {wanted, row_length}, array->layout->rows(),
      {errc::argument_mismatch,
       fmt::format("an array of {} was taken for one of {}; map converts", name_of(own),
                   name_of(wanted)),
       {}});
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

std::vector<shard> any_sharded::shards() const {
  auto parts = read_shards();
  state()->mark_written();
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
  const auto& owner = state()->owner;
  const client::tile_pass pass(owner, type(), op, map);
  auto shards =
      client::on_shards({{state()}}, [pass, row_bytes = row_length() * size_of(type()),
                                      last = state()->layout->size() - 1](const shard_view& view) {
        return reduce_shard(pass, view, row_bytes, view.index == last);
      });
  const client::tile_combiner fresh(type(), op, !map.empty());
  auto whole = client::followed_by(
      std::move(shards), handle_access::state(owner)->timeout(),
      [owner, pass, fresh, type = type(), count = size()](const shard_results& found) {
        tile_list tiles(found);
        auto rest = tiles.gaps.empty()
                        ? future<bytes>(bytes())
                        : client::job_balancer::open(owner, {})->submit(client::reducing(
                              pass, type, shared_bytes(std::move(tiles.split_tiles))));
        return std::move(rest).transform(
            [tiles = std::move(tiles), combiner = fresh, count](const bytes& joined) mutable {
              for (auto gap = tiles.gaps.begin();
                   const auto& each : detail::values_in<client::partial>(joined)) {
                tiles.partials[*gap++].combined = each;
              }
              for (const auto& each : tiles.partials) {
                combiner.add(each);
              }
              return combiner.finish(count);
            });
      });
  return handle_access::anchored(std::move(whole), keep());
}

} // namespace gpubridge
