// The ways to make a sharded array, and to launch on one.

#include <filesystem>
#include <map>
#include <mutex>

#include <fmt/core.h>

#include "client/arrays/array_kernels.hpp"
#include "client/arrays/reduction/tile_pass.hpp"
#include "client/arrays/replica_set.hpp"
#include "client/async/relay.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/cluster_state.hpp"

namespace gpubridge {

namespace {

using client::array_state;
using client::handle_access;
using client::partition;
using client::shard_view;
using layout_ptr = std::shared_ptr<partition>;
using array_ptr = std::shared_ptr<array_state>;

layout_ptr layout_of(const any_sharded* array) {
  return array != nullptr ? handle_access::state(*array)->layout : nullptr;
}

result<layout_ptr> lay_out(const cluster& owner, const sharding& how, layout_ptr like,
                           std::uint64_t rows, std::size_t element_bytes, bool favours_spread) {
  if (how.row_length == 0) {
    return fail(errc::invalid_argument, "a row has at least one element");
  }
  if (!like) {
    return partition::plan(owner, how, rows, element_bytes, favours_spread);
  }
  if (like->rows() != rows) {
    return fail(errc::argument_mismatch,
                fmt::format("an array of {} rows cannot take the partition of one with {}", rows,
                            like->rows()));
  }
  return like;
}

result<void> check_partition(std::span<const client::array_use> uses, const layout_ptr& layout) {
  for (const auto& use : uses) {
    if (use.array->layout != layout) {
      return fail(errc::argument_mismatch,
                  "the arrays have different partitions; make one with `like` set to the other");
    }
  }
  return {};
}

array_ptr or_failed(result<array_ptr> made, const cluster& owner, client::array_shape shape,
                    std::uint64_t rows) {
  return made ? std::move(*made) : array_state::failed(owner, shape, rows, made.error());
}

/// What each shard of a file held when it was first read, and so must hold whenever it is again.
class shard_checksums {
public:
  std::optional<std::uint64_t> of(std::size_t shard) {
    const std::scoped_lock lock(mutex_);
    const auto found = first_.find(shard);
    return found != first_.end() ? std::optional(found->second) : std::nullopt;
  }

  void note(std::size_t shard, std::uint64_t checksum) {
    const std::scoped_lock lock(mutex_);
    first_.try_emplace(shard, checksum);
  }

private:
  std::mutex mutex_;
  std::map<std::size_t, std::uint64_t> first_;
};

result<array_ptr> load_from(const cluster& owner, const std::string& path, sharding how,
                            layout_ptr like, const messages::file_facts& facts) {
  if (facts.row_length == 0) {
    return fail(errc::invalid_argument,
                fmt::format("{} has {} rows of no elements, since a later axis of its shape is 0; "
                            "the rows of an array need at least one",
                            path, facts.rows));
  }
  // In a flat file, the caller may say what a row is.
  const bool is_recut =
      facts.row_length == 1 && how.row_length != 0 && facts.rows % how.row_length == 0;
  if (!is_recut && how.row_length != 1 && how.row_length != facts.row_length) {
    return fail(errc::argument_mismatch,
                fmt::format("{} has {} rows of {} elements, which make no rows of {}", path,
                            facts.rows, facts.row_length, how.row_length));
  }
  const auto rows_in_row = is_recut ? how.row_length : 1;
  how.row_length = facts.row_length * rows_in_row;
  const client::array_shape shape{{facts.type, size_of(facts.type)}, how.row_length};
  return lay_out(owner, how, std::move(like), facts.rows / rows_in_row, shape.element.size_bytes,
                 false)
      .map([&](layout_ptr layout) {
        const auto read = [path, rows_in_row, fingerprint = facts.fingerprint,
                           checksums = std::make_shared<shard_checksums>()](
                              const shard_view& view, const any_buffer& into) {
          const auto& commands = *handle_access::state(view.commands);
          const auto found = std::make_shared<std::uint64_t>();
          client::step_builder step(*commands.device);
          step.enqueue(commands, messages::load_step{step.range_of(into), path, fingerprint,
                                                     view.place.first_row * rows_in_row,
                                                     checksums->of(view.index), found});
          commands.update([&](client::queue_flow& flow) {
            flow.pass_on_when_done([checksums, found, shard = view.index](const auto& outcome) {
              if (outcome) {
                checksums->note(shard, *found);
              }
            });
          });
        };
        return array_state::create(owner, std::move(layout), shape, {}, read, true);
      });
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
  const auto uses = client::take_arrays(arguments);
  const client::array_shape shape{element, how.row_length};
  const auto like =
      how.like == nullptr && !uses.empty() ? uses.front().array->layout : layout_of(how.like);
  auto made = lay_out(*this, how, like, rows, element.size_bytes, true)
                  .and_then([&](const layout_ptr& layout) -> result<array_ptr> {
                    std::vector<array_ptr> inputs;
                    for (const auto& use : uses) {
                      if (use.is_written) {
                        return fail(errc::invalid_argument,
                                    "a generator takes other arrays by pointers to const");
                      }
                      inputs.push_back(use.array);
                    }
                    return check_partition(uses, layout).map([&] {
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

future<any_sharded> cluster::load(const std::string& path, const sharding& how) const {
  std::error_code ignored;
  const std::string absolute = std::filesystem::absolute(path, ignored);
  const auto first = client::device_choice(*this, how.devices).current().front();
  auto described = handle_access::state(first)->node->ask_for<messages::file_facts>(
      messages::describe_file{absolute});
  // Not ready before the shards are read, or a change to the file right after could reach some.
  auto loaded = client::followed_by(
      std::move(described), state()->timeout(),
      [owner = handle_access::with_anchor(*this), absolute, how,
       like = layout_of(how.like)](const messages::file_facts& facts) {
        auto made = load_from(owner, absolute, how, like, facts);
        if (!made) {
          return future<array_ptr>(std::move(made));
        }
        return any_sharded({*made, nullptr}).ready().transform([array = *made] { return array; });
      });
  return handle_access::anchored(std::move(loaded), keep())
      .transform([alive = std::weak_ptr(keep())](array_ptr made) {
        return any_sharded({std::move(made), alive.lock()});
      });
}

future<void> cluster::launch_on_shards(const any_kernel& code,
                                       std::vector<detail::shard_argument> arguments) const {
  auto uses = client::take_arrays(arguments);
  const auto sound =
      uses.empty() ? fail(errc::invalid_argument, "a launch on every shard needs a sharded array")
                   : check_partition(uses, uses.front().array->layout);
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
  const client::array_shape shape{result, from.shape.row_length};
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
