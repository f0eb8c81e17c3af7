#include "client/grains/locator.hpp"

#include "client/session/cluster_state.hpp"
#include "os/clock.hpp"

namespace gpubridge::client {

namespace {

/// Each costs the cluster store a transaction or two.
constexpr std::size_t max_searches = 512;
/// Four are enough, unless the nodes' views differ.
constexpr unsigned max_hops = 8;
constexpr std::chrono::milliseconds redial_interval{200};

} // namespace

void grain_locator::find(search next) {
  std::unique_lock lock(mutex_);
  waiting_.push_back(std::move(next));
  start_waiting(lock);
}

void grain_locator::note(const messages::store_stamp& stamp) {
  const std::scoped_lock lock(mutex_);
  if (stamp.store == stamp_.store
          ? stamp.revision > stamp_.revision
          : stamp.store != 0 && (stamp_.store == 0 || stamp_.is_in_memory)) {
    stamp_ = stamp;
  }
}

messages::store_stamp grain_locator::stamp() {
  const std::scoped_lock lock(mutex_);
  return stamp_;
}

void grain_locator::start_waiting(std::unique_lock<std::mutex>& lock) {
  if (std::exchange(is_starting_, true)) {
    return;
  }
  while (!waiting_.empty() && under_way_ < max_searches) {
    auto next = std::move(waiting_.front());
    waiting_.pop_front();
    next.wanted.stamp = stamp_;
    ++under_way_;
    lock.unlock();
    begin(std::move(next));
    lock.lock();
  }
  is_starting_ = false;
}

void grain_locator::begin(search current) {
  const auto owner = owner_.lock();
  auto first =
      owner ? owner->member_to_ask(current.detour) : fail(errc::cancelled, "the cluster has gone");
  if (first) {
    current.wanted.caller = owner->followed_incarnation();
    ask(std::move(current), *first);
  } else {
    give_up(current, std::move(first.error()));
  }
}

void grain_locator::ask(search current, const node_info& member) {
  ++current.hops;
  std::unique_lock lock(mutex_);
  std::erase_if(outages_, [](const auto& entry) { return entry.second.until < os::now(); });
  const auto known = outages_.find(member.incarnation);
  auto obstacle = known != outages_.end() ? std::optional(known->second.cause) : std::nullopt;
  lock.unlock();
  const auto owner = owner_.lock();
  if (obstacle || !owner) {
    give_up(current, obstacle.value_or(error{errc::cancelled, "the cluster has gone"}));
    return;
  }
  const auto node = owner->connection_to(member);
  auto asked = node->ask_for<messages::grain_location>(current.wanted);
  asked.on_ready(
      [self = shared_from_this(), current = std::move(current), node,
       incarnation = member.incarnation](result<messages::grain_location> found) mutable {
        self->on_answer(std::move(current), node, incarnation, std::move(found));
      });
}

void grain_locator::on_answer(search current, const std::shared_ptr<connection>& node,
                              std::uint64_t incarnation, result<messages::grain_location> found) {
  if (!found) {
    if (node->is_closed() && found.error().code != errc::cancelled) {
      found.error().code = errc::unavailable;
      const std::scoped_lock lock(mutex_);
      outages_.insert({incarnation, {found.error(), os::now() + redial_interval}});
    }
    give_up(current, std::move(found.error()));
  } else if (found->ticket.entry != 0) {
    finish(current, grain_place{node, found->ticket, found->message_limit_bytes,
                                std::move(found->rollback), found->stamp});
  } else if (current.hops >= max_hops) {
    give_up(current, {errc::unavailable, "the nodes only point to each other"});
  } else {
    current.wanted.device = found->device;
    node_info next;
    next.address = std::move(found->address);
    next.incarnation = found->incarnation;
    ask(std::move(current), next);
  }
}

void grain_locator::give_up(const search& current, error cause) {
  cause.work = gpubridge::outcome::not_run;
  finish(current, tl::unexpected(search_failure{std::move(cause), current.hops == 1}));
}

void grain_locator::finish(const search& current, outcome found) {
  current.done(std::move(found));
  std::unique_lock lock(mutex_);
  --under_way_;
  start_waiting(lock);
}

} // namespace gpubridge::client
