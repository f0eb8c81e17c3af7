#include "client/arrays/array_state.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "client/async/relay.hpp"
#include "client/queues/event_state.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/cluster_state.hpp"

namespace gpubridge::client {

namespace {

/// A loop that maps an array again and again would otherwise keep all its past.
constexpr unsigned max_recipe_depth = 64;

/// Puts what `user` is given while this lasts in order with the work on some shards. A shard that
/// may have been half written fails for good.
class loan {
public:
  loan(const queue& user, std::span<const shard> parts, std::span<const array_use> uses = {})
      : user_(*handle_access::state(user)) {
    // At one moment, or two threads could each wait for the other's loan.
    std::vector<std::shared_ptr<event_state>> starts;
    std::vector<queue_state> owners;
    std::vector<queued_step> holds;
    for (std::size_t index = 0; index < parts.size(); ++index) {
      const auto& owner = owners.emplace_back(*handle_access::state(parts[index].queue));
      const bool is_written = index < uses.size() && uses[index].is_written;
      holds.push_back(step_to_await(owner, end_,
                                    is_written ? messages::wait_rule::unknown_outcome
                                               : messages::wait_rule::no_failure));
      starts.push_back(std::make_shared<event_state>(owner.device));
      buffers.push_back(parts[index].data);
    }
    change_together(owners, [&] {
      for (std::size_t index = 0; index < owners.size(); ++index) {
        starts[index]->follow(owners[index].flow);
      }
      for (std::size_t index = 0; index < owners.size(); ++index) {
        owners[index].flow->push(std::move(holds[index]));
        // A loss during the loan is the user's to report, so this queue needs no warning of its
        // own.
        owners[index].flow->pass_on_when_done([](const result<void>&) {});
      }
    });
    for (const auto& start : starts) {
      user_.push(step_to_await(user_, start));
    }
  }

  loan(const loan&) = delete;
  loan& operator=(const loan&) = delete;

  ~loan() {
    if (!buffers.empty()) {
      user_.append([this](queue_flow&) { end_->follow(user_.flow); });
    }
  }

  std::vector<any_buffer> buffers;

private:
  const queue_state& user_;
  const std::shared_ptr<event_state> end_ = std::make_shared<event_state>(user_.device);
};

error lost_shard(const partition::slot& place, const error& cause) {
  return {
      errc::shard_lost,
      fmt::format(
          "rows {} to {} of an array are lost, as they were scattered or may have been written: {}",
          place.first_row, place.first_row + place.rows - 1, to_string(cause)),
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
  std::vector<shard> parts;
  for (const auto& use : job->uses) {
    parts.push_back(use.array->piece_at(index, place));
  }
  const auto beside = place.where.queue();
  auto downloads = job->work({beside, index, place, loan(beside, parts, job->uses).buffers});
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

struct array_state::recipe {
  struct input {
    std::weak_ptr<array_state> resident;
    std::uint64_t version = 0;
    std::shared_ptr<const recipe> origin;
  };

  array_shape shape;
  std::vector<input> inputs;
  shard_maker make;
  coverage writes = coverage::unknown;
  unsigned depth = 0;
};

array_state::array_state(const cluster& client, std::shared_ptr<partition> slots, array_shape form)
    : owner(handle_access::with_anchor(client)), layout(std::move(slots)), shape(form) {}

std::shared_ptr<array_state>
array_state::create(const cluster& owner, std::shared_ptr<partition> layout, array_shape shape,
                    const std::vector<std::shared_ptr<array_state>>& inputs, shard_maker make,
                    bool is_repeatable, coverage writes) {
  const auto steps = std::make_shared<recipe>(recipe{shape, {}, std::move(make), writes});
  for (const auto& each : inputs) {
    const std::scoped_lock lock(each->mutex_);
    steps->inputs.push_back({each, each->version_, each->origin_});
    steps->depth = std::max(steps->depth, each->origin_ ? each->origin_->depth + 1 : 0);
  }
  auto made = std::make_shared<array_state>(owner, std::move(layout), shape);
  made->origin_ = is_repeatable && steps->depth < max_recipe_depth ? steps : nullptr;
  std::vector<event> filled;
  for (std::size_t index = 0; index < made->layout->size(); ++index) {
    const auto place = made->layout->at(index);
    made->pieces_.push_back({build(*steps, place.where.queue(), index, place), place.moves});
    filled.push_back(made->pieces_.back().part.queue.barrier());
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

std::shared_ptr<array_state> array_state::failed(const cluster& owner, array_shape shape,
                                                 std::uint64_t rows, const error& cause) {
  auto made = std::make_shared<array_state>(owner, partition::failed(owner, rows, cause), shape);
  made->pieces_.push_back({made->failed_piece(made->layout->at(0), cause)});
  return made;
}

shard array_state::build(const recipe& steps, const queue& commands, std::size_t index,
                         const partition::slot& place) {
  const auto& [element, row_length] = steps.shape;
  const auto size_bytes =
      saturating_product(saturating_product(place.rows, row_length), element.size_bytes);
  const auto count = size_bytes / size_of(element.type);
  const auto into = steps.writes == coverage::whole
                        ? allocate_for_overwrite(commands, element.type, count)
                        : commands.allocate(element.type, count);
  std::vector<shard> parts;
  for (const auto& input : steps.inputs) {
    if (const auto resident = input.resident.lock();
        resident && resident->version() == input.version) {
      parts.push_back(resident->piece_at(index, place));
    } else if (input.origin) {
      parts.push_back(build(*input.origin, place.where.queue(), index, place));
    } else {
      handle_access::state(commands)->refuse(lost_shard(place, place.cause));
      return {commands, into, place.first_row * row_length};
    }
  }
  steps.make({commands, index, place, loan(commands, parts).buffers}, into);
  return {commands, into, place.first_row * row_length};
}

shard array_state::piece_at(std::size_t index, const partition::slot& place) {
  std::unique_lock lock(mutex_);
  if (pieces_[index].moves >= place.moves) {
    return pieces_[index].part;
  }
  const auto origin = origin_;
  lock.unlock();
  auto rebuilt = origin ? build(*origin, place.where.queue(), index, place)
                        : failed_piece(place, lost_shard(place, place.cause));
  piece replaced{rebuilt, place.moves};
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
    dropped.push_back(
        {failed_piece(layout->at(index), cause), std::numeric_limits<unsigned>::max()});
  }
  const std::scoped_lock lock(mutex_);
  pieces_.swap(dropped);
}

std::uint64_t array_state::version() const {
  const std::scoped_lock lock(mutex_);
  return version_;
}

void array_state::mark_written() {
  std::shared_ptr<const recipe> forgotten; // Destroyed outside the lock.
  const std::scoped_lock lock(mutex_);
  forgotten.swap(origin_);
  ++version_;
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
