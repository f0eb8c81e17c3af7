#include "client/arrays/array_state.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "client/arrays/loan.hpp"
#include "client/async/relay.hpp"
#include "client/queues/event_state.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/cluster_state.hpp"

namespace gpubridge::client {

namespace {

/// A loop that maps an array again and again would otherwise keep all its past.
constexpr unsigned max_recipe_depth = 64;

error lost_shard(const partition::slot& place, const error& cause) {
  return {
      errc::shard_lost,
      fmt::format(
          "rows {} to {} of an array are lost, as they were scattered or may have been written{}",
          place.first_row, place.first_row + place.rows - 1,
          cause.message.empty() ? "" : ": " + to_string(cause)),
      {},
      outcome::unknown};
}

struct shard_job {
  std::vector<array_use> uses;
  std::vector<std::uint64_t> versions;
  shard_work work;
};

using shard_relay = relay<std::vector<bytes>>;

void attempt(const std::shared_ptr<const shard_job>& job, std::size_t index,
             const shard_relay& done, unsigned moves) {
  const auto& layout = job->uses.front().array->layout;
  const auto place = layout->at(index);
  std::vector<loan::item> parts;
  for (const auto& use : job->uses) {
    parts.push_back({use.array->piece_at(index, place), 0, use.is_written});
  }
  const auto beside = place.where.queue();
  auto downloads = job->work({beside, index, place, loan({&beside, 1}, parts).buffers});
  if (downloads.empty()) {
    downloads.push_back(beside.flush().transform([] { return bytes(); }));
  }
  done.await(when_all(std::move(downloads)),
             [job, index, done, moves, place](result<std::vector<bytes>> outcome) {
               if (outcome || moves == max_moves ||
                   !job->uses.front().array->layout->move_after(index, place, outcome.error())) {
                 done(std::move(outcome));
                 return;
               }
               for (std::size_t use = 0; use < job->uses.size(); ++use) {
                 if (job->uses[use].array->version() != job->versions[use]) {
                   done(fail(lost_shard(place, outcome.error())));
                   return;
                 }
               }
               attempt(job, index, done, moves + 1);
             });
}

} // namespace

std::string shape_text(std::span<const std::uint64_t> axes) {
  return fmt::format("({}{})", fmt::join(axes, ", "), axes.size() == 1 ? "," : "");
}

std::vector<std::uint64_t> array_shape::axes_for(std::uint64_t rows) const {
  return axes ? *axes : row_length == 1 ? std::vector{rows} : std::vector{rows, row_length};
}

array_shape array_shape::of(detail::element element, std::vector<std::uint64_t> axes) {
  std::uint64_t row_length = 1;
  for (std::size_t axis = 1; axis < axes.size(); ++axis) {
    row_length = saturating_product(row_length, axes[axis]);
  }
  return {element, row_length, std::move(axes)};
}

unsigned array_recipe::depth_after(std::span<const array_snapshot> inputs) {
  unsigned depth = 0;
  for (const auto& each : inputs) {
    depth = std::max(depth, each.origin ? each.origin->depth + 1 : 0);
  }
  return depth;
}

void borrowed_arrays::add(const array_ptr& array) {
  const std::scoped_lock lock(mutex_);
  arrays_.push_back(array);
}

bool borrowed_arrays::are_unwritten() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::all_of(arrays_, [](const auto& each) { return each->version() == 0; });
}

array_state::piece::piece(shard made, unsigned slot_moves)
    : part(std::move(made)), moves(slot_moves), filled(part.queue.barrier()) {}

array_state::array_state(const cluster& client, std::shared_ptr<partition> slots, array_shape form)
    : owner(handle_access::with_anchor(client)), layout(std::move(slots)), shape(std::move(form)) {}

array_ptr array_state::create(const cluster& owner, std::shared_ptr<partition> layout,
                              const array_shape& shape, const array_list& inputs, shard_maker make,
                              bool is_repeatable, coverage writes) {
  array_recipe steps{shape, snapshots_of(inputs), std::move(make), writes};
  steps.depth = array_recipe::depth_after(steps.inputs);
  return create(owner, std::move(layout), std::move(steps), is_repeatable);
}

array_ptr array_state::create(const cluster& owner, std::shared_ptr<partition> layout,
                              array_recipe steps, bool is_repeatable) {
  auto made = std::make_shared<array_state>(owner, std::move(layout), steps.shape);
  std::vector<event> filled;
  for (std::size_t index = 0; index < made->layout->size(); ++index) {
    const auto place = made->layout->at(index);
    filled.push_back(
        made->pieces_.emplace_back(build(steps, index, place, nullptr), place.moves).filled);
  }
  if (is_repeatable) {
    made->set_origin(std::move(steps));
  }
  for (const auto& point : filled) {
    handle_access::state(point)->when_reached(
        [weak = std::weak_ptr(made)](const result<void>& outcome) {
          if (const auto alive = weak.lock();
              alive && !outcome && outcome.error().code == errc::out_of_memory) {
            alive->give_up(outcome.error());
          }
        });
  }
  return made;
}

array_ptr array_state::adopt(const cluster& owner, std::shared_ptr<partition> layout,
                             const array_shape& shape,
                             const std::vector<std::pair<shard, partition::slot>>& parts) {
  auto made = std::make_shared<array_state>(owner, std::move(layout), shape);
  for (const auto& [part, place] : parts) {
    made->pieces_.emplace_back(shard{part.queue, part.data, place.first_row * shape.row_length},
                               place.moves);
  }
  return made;
}

array_ptr array_state::revive(const cluster& owner, const array_snapshot& earlier,
                              std::shared_ptr<borrowed_arrays> borrowed) {
  auto made = std::make_shared<array_state>(owner, earlier.layout, earlier.shape);
  made->origin_ = earlier.origin;
  made->borrowed_ = std::move(borrowed);
  for (std::size_t index = 0; index < made->layout->size(); ++index) {
    const auto place = made->layout->at(index);
    auto found = find(earlier, index, place, made->borrowed_.get());
    made->pieces_.emplace_back(found ? std::move(*found)
                                     : made->failed_piece(place, lost_shard(place, place.cause)),
                               place.moves);
  }
  return made;
}

array_ptr array_state::failed(const cluster& owner, const array_shape& shape, std::uint64_t rows,
                              const error& cause) {
  auto made = std::make_shared<array_state>(owner, partition::failed(owner, rows, cause), shape);
  made->pieces_.emplace_back(made->failed_piece(made->layout->at(0), cause), 0);
  made->refusal = cause;
  return made;
}

shard array_state::build(const array_recipe& steps, std::size_t index, const partition::slot& place,
                         borrowed_arrays* borrowed) {
  const auto& element = steps.shape.element;
  const auto size_bytes = saturating_product(saturating_product(place.rows, steps.shape.row_length),
                                             element.size_bytes);
  const auto count = size_bytes / size_of(element.type);
  const auto commands = place.where.queue();
  shard made{commands,
             steps.writes == coverage::whole ? allocate_for_overwrite(commands, element.type, count)
                                             : commands.allocate(element.type, count),
             place.first_row * steps.shape.row_length};
  std::vector<loan::item> parts;
  for (const auto& input : steps.inputs) {
    auto found = find(input, index, place, borrowed);
    if (!found) {
      handle_access::state(commands)->refuse(lost_shard(place, place.cause));
      return made;
    }
    parts.push_back({std::move(*found)});
  }
  steps.make({commands, index, place, loan({&commands, 1}, parts).buffers}, made.data);
  return made;
}

std::optional<shard> array_state::find(const array_snapshot& earlier, std::size_t index,
                                       const partition::slot& place, borrowed_arrays* borrowed) {
  if (const auto resident = earlier.resident.lock();
      resident && resident->version() == earlier.version) {
    if (borrowed == nullptr) {
      return resident->piece_at(index, place);
    }
    if (auto lent = resident->lend_out_of_turn(index, place)) {
      borrowed->add(resident);
      return lent;
    }
    // It may have been saved meanwhile.
    if (const auto now = resident->snapshot(); now.origin && now.version == earlier.version) {
      return build(*now.origin, index, place, borrowed);
    }
  }
  return earlier.origin ? std::optional(build(*earlier.origin, index, place, borrowed))
                        : std::nullopt;
}

std::optional<shard> array_state::lend_out_of_turn(std::size_t index,
                                                   const partition::slot& place) {
  std::unique_lock lock(mutex_);
  if (version_ != 0 || pieces_[index].moves < place.moves) {
    return std::nullopt;
  }
  auto own = pieces_[index];
  lock.unlock();
  own.part.queue = place.where.queue();
  own.part.queue.wait(own.filled);
  return own.part;
}

shard array_state::piece_at(std::size_t index, const partition::slot& place) {
  auto lock = lock_up_to_date();
  if (pieces_[index].moves >= place.moves) {
    return pieces_[index].part;
  }
  const auto origin = origin_;
  lock.unlock();
  auto rebuilt = origin ? build(*origin, index, place, borrowed_.get())
                        : failed_piece(place, lost_shard(place, place.cause));
  piece replaced(rebuilt, place.moves);
  lock.lock();
  if (pieces_[index].moves < place.moves) {
    std::swap(pieces_[index], replaced);
  }
  rebuilt = pieces_[index].part;
  lock.unlock();
  return rebuilt;
}

shard array_state::failed_piece(const partition::slot& place, const error& cause) const {
  const auto commands = device({device_state::failed(cause), nullptr}).queue();
  auto seen = commands.flush(); // Or it would log that nobody looked.
  handle_access::ignore(seen);
  return {commands, commands.allocate(shape.element.type, 0), place.first_row * shape.row_length};
}

/// Frees the shards that did fit.
void array_state::give_up(const error& cause) {
  std::vector<piece> dropped;
  dropped.reserve(layout->size());
  for (std::size_t index = 0; index < layout->size(); ++index) {
    dropped.emplace_back(failed_piece(layout->at(index), cause),
                         std::numeric_limits<unsigned>::max());
  }
  const std::scoped_lock lock(mutex_);
  pieces_.swap(dropped);
}

std::unique_lock<std::mutex> array_state::lock_up_to_date() {
  std::unique_lock lock(mutex_);
  bool is_written = false;
  for (auto& each : watched_) {
    if (const auto use = each.use.lock()) {
      const auto writes = use->outside_writes();
      is_written |= std::exchange(each.writes, writes) != writes;
    }
  }
  if (is_written) {
    ++version_;
    auto forgotten = std::exchange(origin_, nullptr);
    lock.unlock();
    forgotten.reset();
    lock.lock();
  }
  return lock;
}

void array_state::watch_buffers() {
  const auto lock = lock_up_to_date();
  watched_.clear();
  for (const auto& each : pieces_) {
    const auto& use = handle_access::state(each.part.data);
    watched_.push_back({use, use->outside_writes()});
  }
}

std::uint64_t array_state::version() {
  const auto lock = lock_up_to_date();
  return version_;
}

void array_state::mark_written() {
  std::shared_ptr<const array_recipe> forgotten; // Destroyed outside the lock.
  const std::scoped_lock lock(mutex_);
  forgotten.swap(origin_);
  ++version_;
}

array_snapshot array_state::snapshot() {
  const auto lock = lock_up_to_date();
  return {weak_from_this(), version_, origin_, layout, shape};
}

void array_state::set_origin(array_recipe steps, std::uint64_t version) {
  auto origin = std::make_shared<const array_recipe>(std::move(steps));
  const auto lock = lock_up_to_date();
  const bool is_in_sight = std::ranges::none_of(watched_, [](const watched_buffer& each) {
    const auto use = each.use.lock();
    return use && use->is_out_of_sight();
  });
  if (version_ == version && is_in_sight && origin->depth < max_recipe_depth) {
    origin_.swap(origin);
  }
}

std::shared_ptr<partition> layout_of(const any_sharded* array) {
  return array != nullptr ? handle_access::state(*array)->layout : nullptr;
}

result<std::shared_ptr<partition>> lay_out(const cluster& owner, const sharding& how,
                                           std::shared_ptr<partition> like, std::uint64_t rows,
                                           std::size_t element_bytes, bool favours_spread) {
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

std::vector<array_snapshot> snapshots_of(const array_list& arrays) {
  std::vector<array_snapshot> all;
  all.reserve(arrays.size());
  for (const auto& each : arrays) {
    all.push_back(each->snapshot());
  }
  return all;
}

future<shard_results> on_shards(std::vector<array_use> uses, shard_work work) {
  const auto first = uses.front().array;
  const auto job = std::make_shared<shard_job>(shard_job{std::move(uses), {}, std::move(work)});
  for (const auto& use : job->uses) {
    job->versions.push_back(use.array->version());
  }
  for (const auto& use : job->uses) {
    // What was lost before is made again while it still can be.
    for (std::size_t index = 0; use.is_written && index < first->layout->size(); ++index) {
      use.array->piece_at(index, first->layout->at(index));
    }
    if (use.is_written) {
      use.array->mark_written();
    }
  }
  std::vector<future<std::vector<bytes>>> parts;
  for (std::size_t index = 0; index < first->layout->size(); ++index) {
    const shard_relay done;
    attempt(job, index, done, 0);
    parts.push_back(done.get_future(handle_access::state(first->owner)->timeout()));
  }
  return when_all(std::move(parts));
}

} // namespace gpubridge::client
