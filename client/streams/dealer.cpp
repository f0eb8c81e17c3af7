#include "client/streams/dealer.hpp"

#include <algorithm>

#include "client/session/cluster_state.hpp"

namespace gpubridge::client {

any_buffer lane::upload(dtype type, const shared_bytes& data) {
  if (!inbox || inbox->type() != type || inbox->size_bytes() < data.size()) {
    inbox = commands.allocate(type, data.size() / size_of(type));
  }
  commands.write(*inbox, data);
  return inbox->slice_bytes(0, data.size());
}

dealt_job reducing(const tile_pass& pass, dtype type, shared_bytes tiles) {
  const auto elements = tiles.size() / size_of(type);
  return {[pass, type, tiles = std::move(tiles)](lane& free) {
            return pass.run(free.commands, free.upload(type, tiles));
          },
          true, elements};
}

dealer::dealer(const cluster& owner, const device_filter& filter)
    : timeout_(handle_access::state(owner)->timeout()), choice_(owner, filter) {
  review_devices();
}

future<bytes> dealer::submit(dealt_job job) {
  const relay<bytes> done;
  attempt(std::make_shared<const dealt_job>(std::move(job)), done, 0);
  return done.get_future(timeout_);
}

std::size_t dealer::device_count() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count_if(workers_, &worker::is_usable);
}

std::vector<reducer_portion> dealer::portions() const {
  const std::scoped_lock lock(mutex_);
  std::vector<reducer_portion> all;
  all.reserve(workers_.size());
  for (const auto& each : workers_) {
    all.push_back({each.where.info(), each.elements});
  }
  return all;
}

void dealer::attempt(const std::shared_ptr<const dealt_job>& job, const relay<bytes>& done,
                     unsigned moves) {
  auto taken = take_lane(job->elements);
  auto running = job->run(taken.second);
  done.await(std::move(running), [self = shared_from_this(), job, done, moves,
                                  taken](result<bytes> outcome) {
    self->give_back(taken.first, taken.second, job->elements, outcome);
    if (!outcome && is_loss(outcome.error().code) && job->is_repeatable && moves < max_moves) {
      self->attempt(job, done, moves + 1);
    } else {
      done(std::move(outcome));
    }
  });
}

std::pair<std::size_t, lane> dealer::take_lane(std::uint64_t elements) {
  const std::scoped_lock lock(mutex_);
  // Work that is not repeatable must not go where it is known to fail.
  bool has_lost_any = false;
  for (const auto& each : workers_) {
    if (const auto cause = handle_access::state(each.where)->node->closed_by();
        cause && each.is_usable && !each.where.info().name.empty()) {
      choice_.mark_lost(each.where, *cause);
      has_lost_any = true;
    }
  }
  if (has_lost_any) {
    review_devices();
  }
  const auto chosen = std::ranges::min_element(workers_, {}, [](const worker& each) {
    return std::tuple(!each.is_usable, each.jobs, each.elements);
  });
  ++chosen->jobs;
  chosen->elements += elements;
  if (chosen->idle.empty()) {
    chosen->idle.push_back({chosen->where.queue()});
  }
  std::pair taken(static_cast<std::size_t>(chosen - workers_.begin()),
                  std::move(chosen->idle.back()));
  chosen->idle.pop_back();
  return taken;
}

void dealer::give_back(std::size_t index, lane used, std::uint64_t elements,
                       const result<bytes>& outcome) {
  const std::scoped_lock lock(mutex_);
  auto& owner = workers_[index];
  --owner.jobs;
  if (outcome) {
    owner.idle.push_back(std::move(used));
    return;
  }
  owner.elements -= elements;
  if (is_loss(outcome.error().code) && owner.is_usable && !owner.where.info().name.empty()) {
    choice_.mark_lost(owner.where, outcome.error());
    review_devices();
  }
}

void dealer::review_devices() {
  for (auto& each : workers_) {
    each.is_usable = false;
  }
  for (auto& current : choice_.current()) {
    const auto known = std::ranges::find_if(
        workers_, [&](const worker& each) { return device_choice::is_same(each.where, current); });
    (known != workers_.end() ? *known : workers_.emplace_back(worker{std::move(current)}))
        .is_usable = true;
  }
}

} // namespace gpubridge::client
