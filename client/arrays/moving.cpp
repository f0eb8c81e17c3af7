#include "client/arrays/moving.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "client/queues/event_state.hpp"
#include "client/session/handle_access.hpp"
#include "messages/npy_header.hpp"

namespace gpubridge::client {

namespace {

/// A shard whose queue waits until it has been filled from another array.
class awaited_shard {
public:
  awaited_shard(const shard_view& view, any_buffer into, std::uint64_t row_length)
      : gate_(std::make_shared<event_state>(handle_access::state(view.commands)->device)),
        where_(view.place.where), into_(std::move(into)), first_(view.place.first_row * row_length),
        count_(view.place.rows * row_length) {
    view.commands.wait(event({gate_, nullptr}));
  }

  void fail_with(const error& cause) const { gate_->settle(fail(cause)); }

  void fill_from(const array_ptr& source, std::shared_ptr<borrowed_arrays> borrowed = {}) const {
    const auto copy = [*this](const joint_view& shards) {
      auto all = shards;
      const auto receiver = where_.queue();
      shards.by_elements().send_to(receiver, 0, first_, into_);
      all.rows.parts.push_back({receiver});
      return all.read({});
    };
    const auto length = source->shape.row_length;
    across_shards({source}, copy,
                  {.is_awaited = true,
                   .first_row = first_ / length,
                   .end_row = (first_ + count_ + length - 1) / length})
        .on_ready([gate = gate_, borrowed = std::move(borrowed)](const result<joint_result>& done) {
          if (done && borrowed && !borrowed->are_unwritten()) {
            gate->settle(fail(written_during_recovery()));
          } else {
            gate->settle(done.map([](const joint_result&) {}));
          }
        });
  }

private:
  std::shared_ptr<event_state> gate_;
  device where_;
  any_buffer into_;
  std::uint64_t first_;
  std::uint64_t count_;
};

/// Some work, and what it was given.
struct work_origin {
  cluster owner;
  std::vector<array_snapshot> inputs;
  array_work work;
};

/// Has lost shards of what the work gave come from doing it again.
void set_origins(const array_list& made, const work_origin& origin);

/// Does some work again. The shards that ask while it runs share that run.
class remaker {
public:
  explicit remaker(work_origin origin) : origin_(std::move(origin)) {}

  void fill(const awaited_shard& lost, std::size_t output) {
    std::unique_lock lock(mutex_);
    auto current = running_.lock();
    const bool is_first = !current;
    if (is_first) {
      running_ = current = std::make_shared<run>();
    }
    lock.unlock();
    current->ended.when_reached(
        [lost, output, made = current->arrays](const result<void>& outcome) {
          outcome ? lost.fill_from((*made)[output]) : lost.fail_with(outcome.error());
        });
    if (is_first) {
      start(current);
    }
  }

private:
  struct run {
    shared_outcome ended;
    std::shared_ptr<array_list> arrays = std::make_shared<array_list>();
  };

  void start(const std::shared_ptr<run>& current) const {
    const auto borrowed = std::make_shared<borrowed_arrays>();
    array_list inputs;
    for (const auto& each : origin_.inputs) {
      inputs.push_back(array_state::revive(origin_.owner, each, borrowed));
    }
    origin_.work(inputs).on_ready([current, borrowed, origin = origin_](result<joint_result> made) {
      if (made && !borrowed->are_unwritten()) {
        made = fail(written_during_recovery());
      }
      current->ended.reach(made.map([&](const joint_result& all) {
        set_origins(all.arrays, origin); // Another device may go before they are copied.
        *current->arrays = all.arrays;
      }));
    });
  }

  const work_origin origin_;
  std::mutex mutex_;
  std::weak_ptr<run> running_;
};

void set_origins(const array_list& made, const work_origin& origin) {
  const auto again = std::make_shared<remaker>(origin);
  for (std::size_t output = 0; output < made.size(); ++output) {
    const auto& shape = made[output]->shape;
    const auto fill = [again, output, length = shape.row_length](const shard_view& view,
                                                                 const any_buffer& into) {
      again->fill({view, into, length}, output);
    };
    made[output]->set_origin(
        {shape, {}, fill, coverage::unknown, array_recipe::depth_after(origin.inputs)});
  }
}

} // namespace

array_ptr moved(const array_ptr& from, std::shared_ptr<partition> layout,
                const array_shape& shape) {
  if (layout == from->layout) {
    const auto copy = [](const shard_view& view, const any_buffer& into) {
      view.commands.copy(view.buffers[0], into);
    };
    return array_state::create(from->owner, std::move(layout), shape, {from}, copy, true);
  }
  const auto earlier = from->snapshot();
  // Only at first does it take its turn on the array itself.
  const auto in_turn = std::make_shared<array_ptr>(from);
  const auto fill = [in_turn, earlier, owner = from->owner,
                     length = shape.row_length](const shard_view& view, const any_buffer& into) {
    const awaited_shard target(view, into, length);
    if (*in_turn) {
      target.fill_from(*in_turn);
    } else {
      const auto borrowed = std::make_shared<borrowed_arrays>();
      target.fill_from(array_state::revive(owner, earlier, borrowed), borrowed);
    }
  };
  auto made = array_state::create(
      from->owner, std::move(layout),
      {shape, {}, fill, coverage::unknown, array_recipe::depth_after({&earlier, 1})});
  in_turn->reset();
  return made;
}

array_list fitted(array_list arrays, const std::shared_ptr<partition>& layout) {
  for (auto& each : arrays) {
    if (each->layout != layout) {
      each = moved(each, layout, each->shape);
    }
  }
  return arrays;
}

array_ptr reshaped(const array_ptr& from, std::vector<std::uint64_t> axes) {
  if (from->refusal) {
    return from;
  }
  const std::uint64_t rows = axes.empty() ? 1 : axes.front();
  const auto text = shape_text(axes);
  const bool has_too_many = axes.size() > max_dimensions;
  const auto shape = array_shape::of(from->shape.element, std::move(axes));
  const auto refused = [&](const error& cause) {
    return array_state::failed(from->owner, from->shape, from->layout->rows(), cause);
  };
  if (has_too_many || shape.row_length == 0) {
    return refused({errc::invalid_argument,
                    fmt::format("an array has at most {} axes, and only the first may be empty, "
                                "so it cannot have the shape {}",
                                max_dimensions, text)});
  }
  if (saturating_product(rows, shape.row_length) != from->size()) {
    return refused(
        {errc::argument_mismatch, fmt::format("an array of the shape {} cannot take the shape {}",
                                              shape_text(from->axes()), text)});
  }
  const auto layout = rows == from->layout->rows()
                          ? from->layout
                          : partition::plan(from->owner, {shape.row_length, from->layout->filter()},
                                            rows, shape.element.size_bytes, false);
  return layout ? moved(from, *layout, shape) : refused(layout.error());
}

future<joint_result> repeatable(const array_list& inputs, const array_work& work) {
  work_origin origin{inputs.front()->owner, snapshots_of(inputs), work};
  return work(inputs).transform([origin = std::move(origin)](joint_result made) {
    set_origins(made.arrays, origin);
    return made;
  });
}

} // namespace gpubridge::client
