// Reductions over a swarm. Each partition puts an expression's values in a buffer, and those
// buffers together are a sharded array.

#include <algorithm>

#include <fmt/core.h>

#include "client/arrays/array_kernels.hpp"
#include "client/arrays/reduction/tile_pass.hpp"
#include "client/session/cluster_state.hpp"
#include "client/swarms/coordinator_calls.hpp"
#include "client/swarms/sender.hpp"
#include "client/swarms/swarm_tasks.hpp"

namespace gpubridge {

namespace {

using client::handle_access;
namespace protocol = messages::swarm;

/// A device may be lost between a snapshot and its use.
constexpr unsigned max_attempts = 8;

struct arrays {
  std::optional<any_sharded> keys;
  any_sharded values;
};

/// A buffer of structs that are known only by their size.
struct struct_buffer : any_buffer {
  struct_buffer(any_buffer raw, std::size_t element_bytes) : any_buffer(std::move(raw)) {
    note_struct(dtype::opaque, element_bytes);
  }
};

any_sharded assemble(const cluster& client, const protocol::projections& found,
                     std::optional<shared_buffer> protocol::projection::* part, dtype type,
                     std::size_t struct_bytes) {
  std::vector<shard> shards;
  const auto add = [&](const any_buffer& memory) {
    shards.push_back({memory.device().queue(), any_buffer(struct_buffer(memory, struct_bytes))});
  };
  for (const auto& each : found.partitions) {
    if (const auto& claim = each.*part) {
      add(client.adopt(*claim));
    }
  }
  if (shards.empty()) {
    add(client.device().queue().allocate(type, 0));
  }
  return client.assemble(shards);
}

task<arrays> take_snapshot(swarm own, protocol::query wanted, detail::element element) {
  const auto& sender = handle_access::state(own);
  wanted.identity = unwrap(co_await sender->identity());
  unwrap(co_await sender->flush(false));
  auto asking = client::ask_coordinator(sender->client(), sender->name(), wanted);
  const auto found = unwrap(co_await asking);
  const auto client = handle_access::with_anchor(sender->client(), handle_access::anchor(own));
  std::ignore = co_await client.nodes(); // A partition may be on a node that has just joined.
  arrays made{
      {}, assemble(client, found, &protocol::projection::values, found.type, element.size_bytes)};
  if (wanted.with_keys) {
    made.keys = assemble(client, found, &protocol::projection::keys, dtype::u64, 1);
  }
  co_return made;
}

template <class T>
task<T> use_snapshot(swarm own, protocol::query wanted, detail::element element,
                     std::function<task<T>(arrays)> use) {
  for (unsigned attempt = 1;; ++attempt) {
    auto taking = take_snapshot(own, wanted, element);
    auto taken = unwrap(co_await std::move(taking));
    auto working = use(std::move(taken));
    auto outcome = co_await std::move(working);
    if (outcome || attempt == max_attempts ||
        !(is_loss(outcome.error().code) || outcome.error().code == errc::shard_lost)) {
      co_return outcome;
    }
  }
}

template <class T>
future<T> query(const swarm& own, protocol::query wanted, std::function<task<T>(arrays)> use,
                detail::element element = {}) {
  return client::run_for(own, use_snapshot<T>(own, std::move(wanted), element, std::move(use)));
}

template <class T>
task<T> awaited(future<T> coming) {
  co_return co_await coming;
}

future<std::vector<std::vector<std::uint64_t>>> keys_at(const any_sharded& keys,
                                                        const std::vector<std::uint64_t>& indices) {
  const auto shards = keys.read_shards();
  std::vector<future<std::vector<std::uint64_t>>> reads;
  for (const auto index : indices) {
    const auto& own =
        *std::prev(std::ranges::upper_bound(shards, index, {}, &shard::first_element));
    reads.push_back(
        own.queue.download(buffer<std::uint64_t>(own.data).slice(index - own.first_element, 1)));
  }
  return when_all(std::move(reads));
}

task<scalar> reduce_all(arrays of, reduce_op op) {
  auto reducing = of.values.reduce(op);
  const auto found = unwrap(co_await reducing);
  if (!of.keys) {
    co_return found;
  }
  auto reading = keys_at(*of.keys, std::vector(1, found.as<std::uint64_t>()));
  co_return scalar{dtype::u64, unwrap(co_await reading).front().front()};
}

/// An array that gives its greatest without their C++ type.
struct rankable : any_sharded {
  using any_sharded::top_elements;
};

task<std::vector<ranked_actor>> rank_all(arrays of, std::size_t count) {
  auto ranking = rankable{of.values}.top_elements(count);
  const auto found = unwrap(co_await ranking);
  std::vector<std::uint64_t> indices;
  std::ranges::transform(found, std::back_inserter(indices), &ranked<scalar>::index);
  std::vector<ranked_actor> actors;
  // Each read takes a place in a queue.
  constexpr std::size_t reads_at_once = 1024;
  for (auto next = indices.begin(); next != indices.end();) {
    const auto end = next + std::min<std::ptrdiff_t>(reads_at_once, indices.end() - next);
    auto reading = keys_at(*of.keys, std::vector(std::exchange(next, end), end));
    const auto keys = unwrap(co_await reading);
    for (const auto& key : keys) {
      actors.push_back({key.front(), found[actors.size()].value});
    }
  }
  co_return actors;
}

task<swarm_snapshot> hand_over(arrays of) {
  unwrap(co_await of.values.ready());
  unwrap(co_await of.keys->ready());
  co_return swarm_snapshot{sharded<std::uint64_t>(*of.keys), of.values};
}

} // namespace

future<scalar> swarm::reduce(reduce_op op, const std::string& expression) const {
  return query<scalar>(*this,
                       {0, expression, {}, op == reduce_op::argmin || op == reduce_op::argmax},
                       [op](arrays of) { return reduce_all(std::move(of), op); });
}

future<std::vector<ranked_actor>> swarm::top(std::size_t count,
                                             const std::string& expression) const {
  return query<std::vector<ranked_actor>>(*this, {0, expression, {}, true}, [count](arrays of) {
    return rank_all(std::move(of), count);
  });
}

future<std::vector<std::uint64_t>> swarm::histogram(const std::string& expression, std::size_t bins,
                                                    double low, double high) const {
  return query<std::vector<std::uint64_t>>(*this, {0, expression}, [=](const arrays& of) {
    return awaited(of.values.histogram(bins, low, high));
  });
}

future<swarm_snapshot> swarm::snapshot(const std::string& expression) const {
  return query<swarm_snapshot>(*this, {0, expression, {}, true}, hand_over);
}

future<bytes> swarm::fold_values(detail::element value, const std::string& map,
                                 std::function<future<bytes>(const any_sharded&)> fold_all) const {
  if (auto known = client::check_known(value); !known) {
    return future<bytes>(fail(std::move(known.error())));
  }
  auto type =
      value.name != nullptr
          ? fmt::format("struct {0} {1};\nusing gpubridge_value = {0};", value.name, value.body)
          : fmt::format("using gpubridge_value = {};", client::stored_type(value.type));
  return query<bytes>(
      *this, {0, map, std::move(type)},
      [fold_all = std::move(fold_all)](const arrays& of) { return awaited(fold_all(of.values)); },
      value);
}

} // namespace gpubridge
