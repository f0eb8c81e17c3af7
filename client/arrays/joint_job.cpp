#include "client/arrays/joint_job.hpp"

#include <algorithm>

#include <gpubridge/collective.hpp>

#include "client/arrays/loan.hpp"
#include "client/async/relay.hpp"
#include "client/session/cluster_state.hpp"

namespace gpubridge::client {

namespace {

constexpr std::uint64_t buffer_alignment = 16;
/// After a loss that no device owns up to, such as that of a link between two nodes.
constexpr unsigned max_tries_in_place = 2;

future<bytes> download(const queue& from, const any_buffer& data) {
  return from.download(data.is_null() ? from.allocate<std::byte>(0) : buffer<std::byte>(data));
}

/// A node that hears of a loss removes the draft of a save, which another may miss before it hears.
bool may_follow_a_loss(const error& cause) {
  return is_loss(cause.code) || cause.code == errc::io;
}

class joint_job : public std::enable_shared_from_this<joint_job> {
public:
  joint_job(array_list arrays, joint_steps_of work, const joint_options& options)
      : given_(std::move(arrays)), snapshots_(snapshots_of(given_)), work_(std::move(work)),
        options_(options) {}

  void attempt() {
    const auto& first = *arrays_.front();
    joint_view view{first.owner, first.layout, first.shape.row_length, {}, {}};
    auto lent = lend(view);
    auto running = work_(view);
    if (!options_.reads_later) {
      lent.reset();
    }
    done.await(std::move(running),
               [self = shared_from_this(), lent](result<joint_result> outcome) mutable {
                 lent.reset();
                 self->on_outcome(std::move(outcome));
               });
  }

  const relay<joint_result> done;

private:
  std::shared_ptr<loan> lend(joint_view& view) {
    std::vector<queue> users;
    std::vector<loan::item> items;
    used_.clear();
    for (std::size_t index = 0; index < view.layout->size(); ++index) {
      const auto place = view.layout->at(index);
      if (place.rows != 0 && (place.first_row >= options_.end_row ||
                              place.first_row + place.rows <= options_.first_row)) {
        continue;
      }
      auto& part =
          view.rows.parts.emplace_back(stretch{place.where.queue(), place.first_row, place.rows});
      for (const auto& array : arrays_) {
        items.push_back({array->piece_at(index, place), users.size()});
        part.buffers.push_back(items.back().part.data);
      }
      users.push_back(part.commands);
      view.places.push_back(place);
      used_.emplace_back(index, place);
    }
    for (const auto& array : arrays_) {
      view.rows.unit_bytes.push_back(array->shape.row_length * array->shape.element.size_bytes);
    }
    return std::make_shared<loan>(users, items);
  }

  void on_outcome(result<joint_result> outcome) {
    if (outcome && !borrowed_->are_unwritten()) {
      done(fail(written_during_recovery()));
    } else if (outcome || tries_++ == max_moves ||
               !(may_follow_a_loss(outcome.error()) || has_moved())) {
      done(std::move(outcome));
    } else {
      done.await(move_lost_slots(),
                 [self = shared_from_this(), cause = outcome.error()](result<void> asked) {
                   asked ? self->try_again(cause) : self->done(fail(std::move(asked.error())));
                 });
    }
  }

  bool has_moved() const {
    return std::ranges::any_of(used_, [this](const auto& each) {
      return arrays_.front()->layout->at(each.first).moves != each.second.moves;
    });
  }

  /// Ready once every device has answered or failed.
  future<void> move_lost_slots() const {
    std::vector<future<void>> answers;
    for (const auto& each : used_) {
      const promise<void> answered;
      download(each.second.where.queue(), nullptr)
          .on_ready([answered, each, layout = arrays_.front()->layout](const result<bytes>& heard) {
            if (!heard) {
              layout->move_after(each.first, each.second, heard.error());
            }
            answered({});
          });
      answers.push_back(answered.get_future(std::chrono::milliseconds::max()));
    }
    return when_all(std::move(answers));
  }

  void try_again(const error& cause) {
    if (!has_moved() && (!is_loss(cause.code) || tries_in_place_++ == max_tries_in_place)) {
      done(fail(cause));
      return;
    }
    for (std::size_t index = 0; index < arrays_.size(); ++index) {
      if (options_.is_awaited || given_[index]->version() != snapshots_[index].version) {
        arrays_[index] = array_state::revive(given_[index]->owner, snapshots_[index], borrowed_);
      }
    }
    attempt();
  }

  const array_list given_;
  /// The same, or what stands in for them in a later attempt.
  array_list arrays_ = given_;
  const std::vector<array_snapshot> snapshots_;
  const joint_steps_of work_;
  const joint_options options_;
  const std::shared_ptr<borrowed_arrays> borrowed_ = std::make_shared<borrowed_arrays>();
  /// The slots of the latest attempt, with their indices.
  std::vector<std::pair<std::size_t, partition::slot>> used_;
  unsigned tries_ = 0;
  unsigned tries_in_place_ = 0;
};

} // namespace

std::uint64_t groups_of(std::uint64_t count, std::uint64_t each) {
  return std::max<std::uint64_t>((count + each - 1) / each, 1);
}

error written_during_recovery() {
  return {errc::shard_lost,
          "an array was written while a lost one was being made from it again",
          {},
          outcome::unknown};
}

void spread::send_to(const queue& to, std::size_t buffer, std::uint64_t first,
                     const any_buffer& into) const {
  const auto unit = unit_bytes[buffer];
  const auto end = first + (into.size_bytes() / unit);
  for (const auto& part : parts) {
    const auto from = std::max(first, part.first);
    if (const auto until = std::min(end, part.first + part.count); from < until) {
      const auto size = (until - from) * unit;
      const auto source = part.buffers[buffer].slice_bytes((from - part.first) * unit, size);
      send({part.commands, source.reinterpret(dtype::opaque)},
           {to, into.slice_bytes((from - first) * unit, size).reinterpret(dtype::opaque)});
    }
  }
}

stretch spread::fetch(const queue& to, std::uint64_t first, std::uint64_t count) const {
  const auto own = std::ranges::find_if(parts, [&](const stretch& part) {
    return part.commands.id() == to.id() && part.first <= first &&
           first + count <= part.first + part.count;
  });
  stretch fetched{to, first, count};
  for (std::size_t index = 0; index < unit_bytes.size(); ++index) {
    const auto unit = unit_bytes[index];
    if (own != parts.end() && (first - own->first) * unit % buffer_alignment == 0) {
      fetched.buffers.push_back(
          own->buffers[index].slice_bytes((first - own->first) * unit, count * unit));
    } else {
      send_to(to, index, first, fetched.buffers.emplace_back(to.allocate<std::byte>(count * unit)));
    }
  }
  return fetched;
}

std::vector<std::vector<stretch>> spread::in_groups(std::uint64_t group) const {
  std::vector<std::vector<stretch>> owned(parts.size());
  if (end() == 0) {
    owned.front().push_back(parts.front());
    return owned;
  }
  const auto rounded_up = [&](std::uint64_t place) {
    return std::min((place + group - 1) / group * group, end());
  };
  // Every other part first, or each send would wait for the one before.
  for (const std::size_t parity : {0, 1}) {
    for (auto index = parity; index < parts.size(); index += 2) {
      const auto& part = parts[index];
      const auto first = rounded_up(part.first);
      const auto part_end = part.first + part.count;
      const auto own_end = rounded_up(part_end);
      const auto body_end =
          own_end == part_end ? own_end : std::max(part_end / group * group, first);
      if (first < body_end) {
        owned[index].push_back(fetch(part.commands, first, body_end - first));
      }
      if (body_end < own_end) {
        owned[index].push_back(fetch(part.commands, body_end, own_end - body_end));
      }
    }
  }
  return owned;
}

spread joint_view::by_elements() const {
  auto elements = rows;
  for (auto& each : elements.unit_bytes) {
    each /= row_length;
  }
  for (auto& part : elements.parts) {
    part.first *= row_length;
    part.count *= row_length;
  }
  return elements;
}

future<joint_result> joint_view::read(const std::vector<any_buffer>& wanted) const {
  std::vector<future<bytes>> downloads;
  downloads.reserve(rows.parts.size());
  for (std::size_t index = 0; index < rows.parts.size(); ++index) {
    downloads.push_back(download(rows.parts[index].commands,
                                 index < wanted.size() ? wanted[index] : any_buffer(nullptr)));
  }
  return when_all(std::move(downloads)).transform([](std::vector<bytes> data) {
    return joint_result{std::move(data)};
  });
}

future<joint_result>
joint_view::read_then(const std::vector<any_buffer>& wanted,
                      std::function<future<joint_result>(const std::vector<bytes>&)> next) const {
  return followed_by(
      read(wanted), handle_access::state(owner)->timeout(),
      [next = std::move(next)](const joint_result& found) { return next(found.data); });
}

array_ptr joint_view::array_alike(const array_shape& shape,
                                  const std::vector<any_buffer>& buffers) const {
  std::vector<std::pair<shard, partition::slot>> parts;
  parts.reserve(places.size());
  for (std::size_t index = 0; index < places.size(); ++index) {
    parts.emplace_back(
        shard{places[index].where.queue(), buffers[index].reinterpret(shape.element.type)},
        places[index]);
  }
  return array_state::adopt(owner, layout, shape, parts);
}

array_ptr joint_view::array_of(const array_shape& shape,
                               const std::vector<any_buffer>& buffers) const {
  const bool is_empty =
      std::ranges::all_of(buffers, [](const auto& each) { return each.size_bytes() == 0; });
  joint_view filled{owner, nullptr, shape.row_length, {}, {}};
  std::vector<any_buffer> kept;
  for (std::uint64_t index = 0, first = 0; index < buffers.size(); ++index) {
    const auto count = buffers[index].size_bytes() / shape.element.size_bytes / shape.row_length;
    if (count != 0 || (is_empty && index == 0)) {
      filled.places.push_back({first, count, places[index].where});
      kept.push_back(buffers[index]);
    }
    first += count;
  }
  filled.layout = partition::of(owner, layout->filter(), filled.places);
  return filled.array_alike(shape, kept);
}

future<joint_result> across_shards(array_list arrays, joint_steps_of work,
                                   const joint_options& options) {
  const auto timeout = handle_access::state(arrays.front()->owner)->timeout();
  const auto job = std::make_shared<joint_job>(std::move(arrays), std::move(work), options);
  job->attempt();
  return job->done.get_future(timeout);
}

} // namespace gpubridge::client
