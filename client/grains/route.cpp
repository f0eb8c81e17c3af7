// How a route takes calls, and tells of their ends. route_delivery.cpp gets them to the grain.

#include "client/grains/route.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "client/hosting/unwanted_answers.hpp"
#include "client/session/cluster_state.hpp"
#include "cluster/runtime/timers.hpp"
#include "messages/shared_data.hpp"
#include "messages/swarm_names.hpp"
#include "messages/topics.hpp"
#include "os/clock.hpp"
#include "os/ids.hpp"
#include "os/log.hpp"

namespace gpubridge::client {

namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t mebibyte = std::uint64_t{1} << 20U;
constexpr traffic full_route{4096, 32 * mebibyte};
constexpr traffic overfull_route{16'384, 128 * mebibyte};
constexpr traffic full_client{16'384, 64 * mebibyte};
/// Within a node's `pending_requests`, and what a link holds unsent.
constexpr traffic overfull_client{49'152, 256 * mebibyte};

/// Copies of buffers count too, but only so far that the next call can always be on its way.
constexpr std::uint64_t max_counted_buffer_bytes = 16 * mebibyte;

constexpr unsigned max_logged_a_second = 10;
constexpr auto pause_before_telling = 1s;

std::uint64_t draw_first_call() {
  return os::random_number(1, UINT64_MAX / 2);
}

bool is_topic(std::string_view grain) {
  return messages::type_in(grain) == messages::topic::type;
}

/// Subscriptions and copies of shared data ask without end, so a node that stops must not wait.
/// Nor for a swarm's calls, which are made again.
bool is_work(std::string_view grain, std::string_view method) {
  return !messages::swarm::is_swarm_type(messages::type_in(grain)) &&
         (method != messages::topic::read || !is_topic(grain)) &&
         (method != messages::shared_data::fetch ||
          messages::type_in(grain) != messages::shared_data::type);
}

/// None after the first, which is usually a grain that has gone idle or moved.
std::chrono::milliseconds pause_after(unsigned setbacks) {
  return setbacks <= 1 ? 0ms : std::min(2ms * (1 << std::min(setbacks, 8U)), 250ms);
}

} // namespace

route_context::route_context(std::weak_ptr<cluster_state> owner, const client_options& chosen)
    : options(chosen), locator(std::make_shared<grain_locator>(std::move(owner))),
      budget(full_client, overfull_client), last_call(draw_first_call()),
      name(fmt::format("client {:08x}", last_call & UINT32_MAX)) {}

bool route_context::may_log() {
  const auto second = os::now().time_since_epoch() / 1s;
  if (logged_in_second.exchange(second) != second) {
    logged_lines = 0;
  }
  return ++logged_lines <= max_logged_a_second;
}

grain_route::grain_route(std::shared_ptr<route_context> context, std::string name,
                         std::optional<error> refusal, messages::change_mark seen)
    : context_(std::move(context)), name_(std::move(name)), identity_(++context_->last_call),
      budget_(full_route, overfull_route), refusal_(std::move(refusal)), seen_(seen) {}

grain_route::~grain_route() {
  if (one_way_failure_ && !was_failure_logged_) {
    os::log_warning(fmt::format("a one-way call to {} failed and nobody flushed: {}", name_,
                                to_string(*one_way_failure_)));
  }
}

std::uint64_t grain_route::outgoing_call::size_bytes() const {
  std::uint64_t copied_bytes = 0;
  for (const auto& each : claims) {
    copied_bytes += std::min(each.size_bytes, max_counted_buffer_bytes);
  }
  return arguments.size() + std::min(copied_bytes, max_counted_buffer_bytes);
}

void grain_route::use_for(const caller_identity& caller) {
  if (caller.calls) {
    const std::scoped_lock lock(mutex_);
    caller_name_ = caller.name;
    open_calls_ = caller.calls;
  }
}

void grain_route::redeem(const outgoing_call& call) const {
  if (const auto owner = call.claims.empty() ? nullptr : client()) {
    for (const auto& claim : call.claims) {
      std::ignore = cluster({owner, nullptr}).adopt(claim);
    }
  }
}

future<bytes> grain_route::call(std::string method, bytes arguments,
                                std::vector<shared_buffer> claims) {
  const promise<bytes> answer;
  const auto number =
      submit({std::move(method), shared_bytes(std::move(arguments)), answer, std::move(claims)});
  if (!number) {
    return future<bytes>(fail(number.error()));
  }
  answer.depend_on(weak_from_this(), *number);
  answer.when_abandoned([self = shared_from_this(), number = *number](const error& cause) {
    if (cause.code != errc::cancelled) { // That is the caller's own choice.
      self->note_if_cut_off(cause);
    }
    self->abandon(number);
  });
  return answer.get_future(context_->options.timeout);
}

void grain_route::send(std::string method, bytes arguments, std::vector<shared_buffer> claims) {
  if (auto number =
          submit({std::move(method), shared_bytes(std::move(arguments)), {}, std::move(claims)});
      !number) {
    refuse_send(std::move(number.error()));
  }
}

void grain_route::refuse_send(error cause) {
  const std::scoped_lock lock(mutex_);
  keep_for_flush(std::move(cause));
}

void grain_route::note_lost_message() {
  has_lost_a_message_ = true;
  if (!refusal_ && !std::exchange(will_tell_of_loss_, true)) {
    net::start_timer(pause_before_telling,
                     [self = shared_from_this()] { self->tell_topic_of_loss(); });
  }
}

void grain_route::tell_topic_of_loss() {
  std::unique_lock lock(mutex_);
  will_tell_of_loss_ = false;
  if (has_lost_a_message_ && !refusal_) {
    // It is no work of the application's, and takes no credit.
    calls_.emplace_hint(calls_.end(), ++context_->last_call,
                        outgoing_call{.method = messages::topic::publish, .is_notice = true});
    advance(lock);
  }
}

void grain_route::keep_for_flush(error cause) {
  if (is_topic(name_)) {
    note_lost_message();
  }
  const bool logs = flushes_.empty() && context_->may_log();
  if (logs) {
    os::log_warning(fmt::format(
        "a one-way call to {} {}: {}", name_,
        cause.work == outcome::not_run ? "has not run" : "failed, and may have had its effect",
        to_string(cause)));
  }
  if (!one_way_failure_) {
    one_way_failure_ = std::move(cause);
    was_failure_logged_ = logs;
  }
}

future<void> grain_route::flush() {
  const promise<void> done;
  std::unique_lock lock(mutex_);
  // With nothing in flight, only an empty call can show that earlier ones have been undone.
  if (calls_.empty() && seen_ != messages::change_mark{} && !refusal_ &&
      !(node_ && node_->has_closed_grains())) {
    lock.unlock();
    send({}, {});
    lock.lock();
  }
  const auto last = calls_.empty() ? 0 : calls_.rbegin()->first;
  done.depend_on(weak_from_this(), calls_.empty() ? 0 : calls_.begin()->first);
  flushes_.emplace(last, done);
  const auto node = node_;
  advance(lock);
  if (node) {
    node->wire().flush();
  }
  return done.get_future(context_->options.timeout);
}

future<void> grain_route::credit() {
  const promise<void> room;
  const waiter then_the_clients = [context = context_, room](const result<void>&) {
    if (!context->budget.await_room(room)) {
      room({});
    }
  };
  if (budget_.await_room(then_the_clients)) {
    room.depend_on(weak_from_this(), 0);
  } else {
    then_the_clients({});
  }
  return room.get_future(context_->options.timeout);
}

void grain_route::place_near(messages::device_place holder) {
  const std::scoped_lock lock(mutex_);
  near_ = holder;
}

void grain_route::succeed_others(std::function<bool()> is_current) {
  const std::scoped_lock lock(mutex_);
  needs_fence_ |= !is_current_;
  is_current_ = std::make_unique<std::function<bool()>>(std::move(is_current));
}

future<messages::found_cycle> grain_route::probe(messages::probe_grain search) {
  std::unique_lock lock(mutex_);
  const auto node = in_flight_ != 0 ? node_ : nullptr;
  search.entry = entry_;
  lock.unlock();
  return node ? node->ask_for<messages::found_cycle>(std::move(search))
              : future<messages::found_cycle>(messages::found_cycle{});
}

void grain_route::recall(const detail::dependency& wait, const error& cause) {
  std::unique_lock lock(mutex_);
  if (const auto found = calls_.find(wait.work); found != calls_.end()) {
    if (auto& call = found->second;
        call.is_sent && call.answer && call.answer->settles(*wait.waiting)) {
      call.recalled_for = std::make_unique<error>(cause);
      ask_to_drop(call, lock);
      return;
    }
  }
  lock.unlock();
  wait.waiting->abandon(cause);
}

std::optional<messages::change_mark> grain_route::last_seen() {
  const std::scoped_lock lock(mutex_);
  const bool is_disposable = calls_.empty() && !one_way_failure_ && !rollback_ && !needs_fence_;
  return is_disposable ? std::optional(seen_) : std::nullopt;
}

void grain_route::close(const error& cause) {
  std::unique_lock lock(mutex_);
  refusal_ = cause;
  advance(lock);
}

result<std::uint64_t> grain_route::submit(outgoing_call call) {
  const auto size = call.size_bytes();
  if (auto taken = budget_.take(size, context_->options.timeout); !taken) {
    redeem(call);
    return fail(std::move(taken.error()));
  }
  if (auto taken = context_->budget.take(size, context_->options.timeout); !taken) {
    budget_.give_back(size);
    redeem(call);
    return fail(std::move(taken.error()));
  }
  call.is_work = is_work(name_, call.method);
  if (call.is_work) {
    context_->work.begin_call();
  }
  std::unique_lock lock(mutex_);
  if (call.is_work && open_calls_) {
    call.counted_in = open_calls_;
    call.is_marked = open_calls_->is_marking && name_ != caller_name_;
    ++open_calls_->all;
    open_calls_->marked += call.is_marked ? 1 : 0;
    if (call.method == messages::topic::publish && is_topic(name_)) {
      call.publication = open_calls_->published.add();
    }
  }
  const auto number = ++context_->last_call;
  calls_.emplace_hint(calls_.end(), number, std::move(call));
  advance(lock);
  return number;
}

void grain_route::abandon(std::uint64_t number) {
  std::unique_lock lock(mutex_);
  const auto call = calls_.find(number);
  if (call == calls_.end()) {
    return;
  }
  call->second.is_abandoned = true;
  if (!call->second.is_sent) {
    put_back(call, {});
    advance(lock);
    return;
  }
  // The call stays in flight until the node has answered, so that no later one can pass it.
  ask_to_drop(call->second, lock);
}

void grain_route::note_if_cut_off(const error& cause) const {
  if (cause.code == errc::unavailable || cause.code == errc::cancelled ||
      cause.code == errc::node_lost) {
    context_->work.note_loss(fmt::format("a call to {}: {}", name_, cause.message));
  }
}

void grain_route::end(call_map::iterator call, result<bytes> outcome) {
  if (!call->second.is_notice) {
    if (!outcome && !call->second.answer) {
      keep_for_flush(outcome.error());
    }
    ended_.emplace_back(std::move(call->second), std::move(outcome));
  } else if (!outcome) {
    note_lost_message();
  }
  calls_.erase(call);
}

void grain_route::report(const outgoing_call& call, result<bytes> outcome) {
  budget_.give_back(call.size_bytes());
  context_->budget.give_back(call.size_bytes());
  if (!outcome || call.is_abandoned) {
    redeem(call);
  }
  if (const auto owner = outcome && call.is_abandoned ? client() : nullptr) {
    hosting::free_buffer_in(cluster({owner, nullptr}), *outcome);
  }
  if (call.counted_in) {
    --call.counted_in->all;
    call.counted_in->marked -= call.is_marked ? 1 : 0;
  }
  if (!outcome && !call.is_abandoned && !call.method.empty() && call.is_work) {
    note_if_cut_off(outcome.error());
  }
  if (call.answer) {
    (*call.answer)(std::move(outcome));
  }
  if (call.is_work) {
    context_->work.end_call();
  }
}

void grain_route::advance(std::unique_lock<std::mutex>& lock) {
  if (!std::exchange(is_sending_, true)) {
    while (send_next(lock)) {
    }
    is_sending_ = false;
  }
  while (refusal_ && in_flight_ == 0 && !calls_.empty()) {
    end(calls_.begin(), fail(*refusal_));
  }
  const bool must_search =
      !place_ && in_flight_ == 0 && !calls_.empty() && !std::exchange(is_searching_, true);
  const auto pause = pause_after(setbacks_);
  std::vector<promise<void>> flushed;
  while (!flushes_.empty() && (calls_.empty() || flushes_.begin()->first < calls_.begin()->first)) {
    flushed.push_back(std::move(flushes_.extract(flushes_.begin()).mapped()));
  }
  // One that has timed out would swallow the failure.
  std::erase_if(flushed, std::mem_fn(&promise<void>::is_settled));
  auto failure = flushed.empty() ? std::nullopt : std::exchange(one_way_failure_, std::nullopt);
  if (rollback_ && !flushed.empty()) {
    failure = *std::exchange(rollback_, nullptr);
    failure->work = outcome::unknown;
  }
  auto ended = std::exchange(ended_, {});
  lock.unlock();

  for (auto& [call, outcome] : ended) {
    report(call, std::move(outcome));
  }
  bool was_heard = false;
  for (const auto& done : flushed) {
    was_heard |= done.try_settle(failure ? fail(*failure) : result<void>());
  }
  if (failure && !was_heard) {
    refuse_send(*failure);
  }
  if (must_search && pause == 0ms) {
    search();
  } else if (must_search) {
    net::start_timer(pause, [self = shared_from_this()] { self->search(); });
  }
}

} // namespace gpubridge::client
