// A sender's dealings with its callers and the coordinator. sender_lanes.cpp has the partitions.

#include "client/swarms/sender.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "client/async/admission.hpp"
#include "client/hosting/hosting.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "client/swarms/coordinator_calls.hpp"
#include "os/ids.hpp"
#include "os/log.hpp"

namespace gpubridge::client {

namespace {

using namespace std::chrono_literals;
namespace protocol = messages::swarm;

constexpr std::size_t mebibyte = 1 << 20;
constexpr std::size_t max_unsent_bytes = 16 * mebibyte;
/// A cut costs up to as much as the swarm's states, so one should cover many messages.
constexpr std::size_t cut_bytes = 64 * mebibyte;
constexpr std::size_t full_bytes = 128 * mebibyte;
constexpr std::size_t overfull_bytes = 256 * mebibyte;
/// Of a span, between two looks at the room.
constexpr std::size_t portion_bytes = 256 << 10;
constexpr std::size_t max_uses = 256;
constexpr auto cut_interval = 1s;

} // namespace

swarm_sender::swarm_sender(const cluster& client, std::string name)
    : client_(hosting::as_caller(client, os::random_number(1))), name_(std::move(name)),
      id_(os::random_number(1)), options_(handle_access::state(client)->options()) {}

swarm_sender::~swarm_sender() {
  if (refusal_) {
    os::log_warning(fmt::format("a message to the swarm {} failed and nobody flushed: {}", name_,
                                to_string(*refusal_)));
  }
  for (const auto& each : lanes_) {
    if (each.was_used && !closed_by_) {
      each.grain.call_by_name(protocol::farewell::method, messages::encode(protocol::farewell{id_}))
          .on_ready([](const result<bytes>&) {});
    }
  }
}

void swarm_sender::open(const protocol::open& wanted) {
  if (name_.empty() || name_.size() > protocol::max_name_bytes) {
    on_opened(fail(errc::invalid_argument, "a swarm's name has 1 to 1,000 bytes"));
    return;
  }
  ask_coordinator(client_, name_, wanted)
      .on_ready(std::bind_front(&swarm_sender::on_opened, shared_from_this()));
}

void swarm_sender::on_opened(result<protocol::progress> answer) {
  std::unique_lock lock(mutex_);
  if (answer && (answer->partitions == 0 || answer->partitions > protocol::max_partitions)) {
    answer = fail(errc::protocol, "the swarm's answer is malformed");
  }
  if (!answer) {
    close(answer.error());
    advance(lock);
    return;
  }
  known_ = *answer;
  reported_failures_ = known_.failures;
  is_broken_ = known_.run == protocol::run_id();
  for (std::uint32_t index = 0; index < known_.partitions; ++index) {
    lanes_.push_back(
        {client_.grain(protocol::partition_type, protocol::partition_key(name_, index))});
  }
  for (const auto& member : handle_access::state(client_)->members()) {
    members_seen_.insert(member.incarnation);
  }
  kept_bytes_ = unsent_bytes_ = 0;
  early_answers_.clear();
  for (const auto& each : std::exchange(early_, {})) {
    each();
  }
  for (auto& each : flushes_) {
    each.last = last_batch_;
  }
  for (auto& each : std::exchange(awaiting_identity_, {})) {
    deferred_.emplace_back([each, identity = known_.identity] { each(identity); });
  }
  advance(lock);
}

void swarm_sender::on_abandoned() {
  std::unique_lock lock(mutex_);
  is_abandoned_ = true;
  if (kept_bytes_ != 0) {
    flushes_.push_back({last_batch_, false});
  }
  advance(lock);
}

future<std::uint64_t> swarm_sender::identity() {
  const promise<std::uint64_t> known;
  if (const std::scoped_lock lock(mutex_); closed_by_) {
    known(fail(*closed_by_));
  } else if (lanes_.empty()) {
    awaiting_identity_.push_back(known);
  } else {
    known(known_.identity);
  }
  return known.get_future(options_.timeout);
}

std::uint32_t swarm_sender::add_use(protocol::handler_use use) {
  const std::scoped_lock lock(mutex_);
  const auto index = static_cast<std::uint32_t>(std::ranges::find(uses_, use) - uses_.begin());
  if (index == uses_.size() && index < max_uses) {
    use.name.resize(std::min(use.name.size(), protocol::max_name_bytes));
    uses_.push_back(std::move(use));
  }
  return index;
}

result<void> swarm_sender::check(const submission& given) const {
  if (closed_by_) {
    return fail(*closed_by_);
  }
  if (given.use >= uses_.size()) {
    return fail(
        errc::limit_exceeded,
        fmt::format("one handle of a swarm takes up to {} handlers and signatures", max_uses));
  }
  const auto& use = uses_[given.use];
  if (std::max(use.message_bytes, use.answer_bytes) > protocol::max_value_bytes) {
    return fail(errc::limit_exceeded,
                fmt::format("the message or the answer of {} is over a swarm's limit of {} bytes",
                            use.name, protocol::max_value_bytes));
  }
  if (given.messages.size() != given.keys.size() * use.message_bytes) {
    return fail(errc::invalid_argument,
                fmt::format("{} keys need as many messages for {}, of {} bytes each, and there are "
                            "{} bytes",
                            given.keys.size(), use.name, use.message_bytes, given.messages.size()));
  }
  return {};
}

bool swarm_sender::has_room() const {
  return closed_by_ || (kept_bytes_ < full_bytes && unsent_bytes_ < max_unsent_bytes);
}

result<void> swarm_sender::submit(const submission& all) {
  std::unique_lock lock(mutex_);
  if (auto sound = check(all); !sound) {
    return sound;
  }
  const std::size_t message_bytes = uses_[all.use].message_bytes;
  if (all.answers) {
    all.answers->values.resize(all.keys.size() * uses_[all.use].answer_bytes);
  }
  const bool is_overfull = kept_bytes_ >= overfull_bytes;
  const auto step = portion_bytes / (protocol::envelope_bytes + message_bytes);
  for (std::size_t first = 0; first < all.keys.size(); first += step) {
    if (!lock) {
      lock.lock();
    }
    const auto work = first == 0 ? outcome::not_run : outcome::unknown;
    // A sender that pauses for a failure will not make room soon.
    const auto may_go_on = [this] { return has_room() || is_paused_; };
    if (!has_room() && (await_admission(room_made_, lock, options_.timeout, may_go_on,
                                        is_overfull) != admission::granted ||
                        (is_paused_ && kept_bytes_ >= overfull_bytes))) {
      return fail(errc::overloaded,
                  fmt::format("the swarm {} has yet to take or save {} bytes of this sender's "
                              "messages; wait for its credit()",
                              name_, kept_bytes_),
                  work);
    }
    if (closed_by_) {
      return fail(*closed_by_);
    }
    auto portion = all;
    const auto count = std::min(step, all.keys.size() - first);
    portion.keys = all.keys.subspan(first, count);
    portion.messages = all.messages.subspan(first * message_bytes, count * message_bytes);
    portion.first = first;
    append(portion);
    if (!stirred_.empty() || !is_ticking_) {
      advance(lock);
    } else {
      lock.unlock();
    }
  }
  return {};
}

void swarm_sender::send(std::uint32_t use, delivery kind, std::span<const std::uint64_t> keys,
                        std::span<const std::byte> messages) {
  if (auto taken = submit({use, kind, keys, messages}); !taken) {
    const std::scoped_lock lock(mutex_);
    if (!refusal_) {
      refusal_ = std::move(taken.error());
    }
  }
}

future<bytes> swarm_sender::ask(std::uint32_t use, std::span<const std::uint64_t> keys,
                                std::span<const std::byte> messages, answering when) {
  const auto answers =
      std::make_shared<answer_set>(answer_set{{}, keys.size(), when == answering::at_once});
  if (auto taken = submit({use, delivery::ask, keys, messages, answers}); !taken) {
    answers->done(fail(std::move(taken.error())));
  } else if (keys.empty()) {
    answers->done(bytes());
  }
  return answers->done.get_future(options_.timeout);
}

future<void> swarm_sender::flush(bool reports) {
  const promise<void> done;
  std::unique_lock lock(mutex_);
  if (closed_by_) {
    refusal_.reset();
    return future<void>(fail(*closed_by_));
  }
  flushes_.push_back({last_batch_, reports, done});
  advance(lock);
  return done.get_future(options_.timeout);
}

future<void> swarm_sender::credit() {
  const promise<void> room;
  std::unique_lock lock(mutex_);
  std::erase_if(credits_, std::mem_fn(&promise<void>::is_settled));
  credits_.push_back(room);
  advance(lock);
  return room.get_future(options_.timeout);
}

void swarm_sender::settle_flushes() {
  auto first_kept = UINT64_MAX;
  auto first_unsent = UINT64_MAX;
  for (const auto& each : lanes_) {
    if (!each.batches.empty()) {
      first_kept = std::min(first_kept, each.batches.front().number);
    }
    if (each.next != each.batches.size()) {
      first_unsent = std::min(first_unsent, each.batches[each.next].number);
    }
  }
  for (; !flushes_.empty() && flushes_.front().last < first_kept; flushes_.pop_front()) {
    const auto& next = flushes_.front();
    result<void> verdict;
    if (!next.reports || next.done.is_settled()) { // One that has timed out would swallow it.
    } else if (refusal_) {
      verdict = fail(*std::exchange(refusal_, std::nullopt));
    } else if (known_.failures > reported_failures_) {
      const auto count = known_.failures - std::exchange(reported_failures_, known_.failures);
      verdict =
          fail(known_.last_failure.code,
               fmt::format("the swarm {} has set aside {}, as {}", name_,
                           count == 1 ? "a message" : fmt::format("{} messages, the last", count),
                           known_.last_failure.message));
    }
    deferred_.emplace_back([done = next.done, verdict] { done(verdict); });
  }
  is_cut_due_ |= !flushes_.empty() && flushes_.front().last < first_unsent;
}

void swarm_sender::ask_for_progress() {
  is_asking_ = true;
  const protocol::advance wanted{known_.identity, known_.run, is_broken_ ? 0 : known_.cut + 1,
                                 is_broken_};
  is_cut_due_ = false;
  deferred_.emplace_back([self = shared_from_this(), wanted] {
    ask_coordinator(self->client_, self->name_, wanted)
        .on_ready(std::bind_front(&swarm_sender::on_progress, self));
  });
}

void swarm_sender::on_progress(const result<protocol::progress>& answer) {
  std::unique_lock lock(mutex_);
  is_asking_ = false;
  if (closed_by_) {
    return;
  }
  if (answer) {
    take_progress(*answer);
  } else if (const auto& cause = answer.error();
             cause.code == errc::stale_handle || handle_access::state(client_)->is_closed()) {
    close(cause);
  } else {
    is_cut_due_ = true;
    pause_all(cause);
  }
  advance(lock);
}

void swarm_sender::take_progress(const protocol::progress& latest) {
  const auto before = std::exchange(known_, latest).run;
  if (latest.run != before) {
    is_broken_ = false;
    last_cut_ = asked_cut_ = 0;
    unsent_bytes_ = kept_bytes_;
    for (std::uint32_t index = 0; auto& each : lanes_) {
      each.next = 0;
      each.is_pending = false;
      for (auto& batch : each.batches) {
        batch.sent_after =
            batch.sent_after ? std::min(*batch.sent_after, latest.cut) : batch.sent_after;
      }
      stirred_.push_back(index++);
    }
    if (latest.setback && latest.setback_generation >= before.generation &&
        before.generation != 0 && kept_bytes_ != 0) {
      pause_all(*latest.setback);
    }
    return;
  }
  for (auto& each : lanes_) {
    release_covered(each);
  }
  pauses_ = kept_bytes_ == 0 ? 0 : pauses_;
}

void swarm_sender::pause_all(const error& cause) {
  if (is_abandoned_) {
    close(cause);
    return;
  }
  if (flushes_.empty() && pauses_ == 0) {
    os::log_warning(fmt::format("messages to the swarm {} wait: {}", name_, to_string(cause)));
  }
  fail_waiters(cause);
  if (std::exchange(is_paused_, true)) {
    return;
  }
  const auto pause = may_pass(cause) ? 250ms : 1000ms * (1 << std::min(pauses_, 4U));
  ++pauses_;
  net::start_timer(pause, [self = shared_from_this()] {
    std::unique_lock lock(self->mutex_);
    self->is_paused_ = false;
    for (std::uint32_t index = 0; index < self->lanes_.size(); ++index) {
      self->stirred_.push_back(index);
    }
    self->advance(lock);
  });
}

void swarm_sender::fail_waiters(const error& cause) {
  auto told = cause;
  told.work = lanes_.empty() ? outcome::not_run : outcome::unknown;
  std::set<std::shared_ptr<answer_set>> asks(early_answers_.begin(), early_answers_.end());
  for (const auto& each : lanes_) {
    for (const auto& batch : each.batches) {
      for (const auto& slot : batch.asks) {
        asks.insert(slot.answers);
      }
    }
  }
  deferred_.emplace_back([told, asks = std::move(asks), flushes = std::exchange(flushes_, {}),
                          credits = std::exchange(credits_, {}),
                          others = std::exchange(awaiting_identity_, {})] {
    std::ranges::for_each(asks, [&](const auto& each) { each->done(fail(told)); });
    std::ranges::for_each(flushes, [&](const auto& each) { each.done(fail(told)); });
    std::ranges::for_each(credits, [&](const auto& each) { each(fail(told)); });
    std::ranges::for_each(others, [&](const auto& each) { each(fail(told)); });
  });
}

void swarm_sender::close(const error& cause) {
  if (kept_bytes_ != 0 && std::ranges::none_of(flushes_, &waiting_flush::reports)) {
    os::log_warning(fmt::format("messages to the swarm {} that were not flushed may be lost: {}",
                                name_, to_string(cause)));
  }
  fail_waiters(cause);
  closed_by_ = cause;
  early_.clear();
  early_answers_.clear();
  for (auto& each : lanes_) {
    each.batches.clear();
    each.next = 0;
  }
  kept_bytes_ = unsent_bytes_ = 0;
}

void swarm_sender::on_tick() {
  std::unique_lock lock(mutex_);
  is_ticking_ = false;
  // Also for a batch that waits: a cut that was begun and not finished holds it up.
  is_cut_due_ |= kept_bytes_ != 0;
  if (!lanes_.empty() && !closed_by_) {
    look_for_new_hosts();
  }
  advance(lock);
}

void swarm_sender::look_for_new_hosts() {
  std::set<std::uint64_t> members;
  for (const auto& member : handle_access::state(client_)->members()) {
    members.insert(member.incarnation);
  }
  if (!std::ranges::includes(std::exchange(members_seen_, members), members)) {
    deferred_.emplace_back([client = client_] {
      const task_home::scope anywhere(nullptr);
      start(find_swarm_hosts(client)).on_ready([](const result<void>&) {});
    });
  }
}

void swarm_sender::make_calls() {
  for (const auto partition : std::exchange(stirred_, {})) {
    send_next(partition);
  }
  if (!flushes_.empty()) {
    settle_flushes();
  }
  const bool wants_cut = is_cut_due_ || asked_cut_ > known_.cut ||
                         (kept_bytes_ - unsent_bytes_ >= cut_bytes && last_cut_ > known_.cut);
  if ((is_broken_ || wants_cut) && kept_bytes_ != 0 && !is_asking_ && !is_paused_) {
    ask_for_progress();
  }
  is_cut_due_ &= kept_bytes_ != 0 && !is_asking_;
}

void swarm_sender::advance(std::unique_lock<std::mutex>& lock) {
  if (!lanes_.empty() && !closed_by_) {
    make_calls();
  }
  if (kept_bytes_ != 0 && !std::exchange(is_ticking_, true)) {
    net::start_timer(cut_interval, [self = shared_from_this()] { self->on_tick(); });
  }
  if (const bool has_work = kept_bytes_ != 0 && !is_paused_;
      std::exchange(is_counted_, has_work) != has_work) {
    handle_access::state(client_)->background_work += has_work ? 1 : -1;
  }
  if (has_room()) {
    for (auto& each : std::exchange(credits_, {})) {
      deferred_.emplace_back(
          [each, cause = closed_by_] { each(cause ? fail(*cause) : result<void>()); });
    }
  }
  if (has_room() || is_paused_) {
    room_made_.notify_all();
  }
  const auto due = std::exchange(deferred_, {});
  lock.unlock();
  for (const auto& each : due) {
    each();
  }
}

} // namespace gpubridge::client
