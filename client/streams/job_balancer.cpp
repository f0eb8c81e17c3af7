#include "client/streams/job_balancer.hpp"

#include <algorithm>

#include "client/session/cluster_state.hpp"

namespace gpubridge::client {

any_buffer job_slot::upload(dtype type, const shared_bytes& data) {
  if (!inbox || inbox->type() != type || inbox->size_bytes() < data.size()) {
    inbox = commands.allocate(type, data.size() / size_of(type));
  }
  commands.write(*inbox, data);
  return inbox->slice_bytes(0, data.size());
}

device_job reducing(const tile_pass& pass, dtype type, shared_bytes tiles) {
  const auto elements = tiles.size() / size_of(type);
  return {[pass, type, tiles = std::move(tiles)](job_slot& free) {
            return pass.run(free.commands, free.upload(type, tiles));
          },
          true, elements};
}

job_balancer::job_balancer(const cluster& owner, const device_filter& filter)
    : timeout_(handle_access::state(owner)->timeout()), choice_(owner, filter) {
  review_devices();
}

future<bytes> job_balancer::submit(device_job job) {
  const relay<bytes> done;
  attempt(std::make_shared<const device_job>(std::move(job)), done, 0);
  return done.get_future(timeout_);
}

std::size_t job_balancer::device_count() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count_if(targets_, &target::is_usable);
}

std::vector<reducer_portion> job_balancer::portions() const {
  const std::scoped_lock lock(mutex_);
  std::vector<reducer_portion> all;
  all.reserve(targets_.size());
  for (const auto& each : targets_) {
    all.push_back({each.where.info(), each.elements});
  }
  return all;
}

void job_balancer::attempt(const std::shared_ptr<const device_job>& job, const relay<bytes>& done,
                           unsigned moves) {
  auto taken = take_slot(job->elements);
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

std::pair<std::size_t, job_slot> job_balancer::take_slot(std::uint64_t elements) {
  const std::scoped_lock lock(mutex_);
  // Work that is not repeatable must not go where it is known to fail.
  bool has_lost_any = false;
  for (const auto& each : targets_) {
    if (const auto cause = handle_access::state(each.where)->node->closed_by();
        cause && each.is_usable && !each.where.info().name.empty()) {
      choice_.mark_lost(each.where, *cause);
      has_lost_any = true;
    }
  }
  if (has_lost_any) {
    review_devices();
  }
  const auto chosen = std::ranges::min_element(targets_, {}, [](const target& each) {
    return std::tuple(!each.is_usable, each.jobs, each.elements);
  });
  ++chosen->jobs;
  chosen->elements += elements;
  if (chosen->idle.empty()) {
    chosen->idle.push_back({chosen->where.queue()});
  }
  std::pair taken(static_cast<std::size_t>(chosen - targets_.begin()),
                  std::move(chosen->idle.back()));
  chosen->idle.pop_back();
  return taken;
}

void job_balancer::give_back(std::size_t index, job_slot used, std::uint64_t elements,
                             const result<bytes>& outcome) {
  const std::scoped_lock lock(mutex_);
  auto& owner = targets_[index];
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

void job_balancer::review_devices() {
  for (auto& each : targets_) {
    each.is_usable = false;
  }
  for (auto& current : choice_.current()) {
    const auto known = std::ranges::find_if(
        targets_, [&](const target& each) { return device_choice::is_same(each.where, current); });
    (known != targets_.end() ? *known : targets_.emplace_back(target{std::move(current)}))
        .is_usable = true;
  }
}

} // namespace gpubridge::client
