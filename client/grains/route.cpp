#include "client/grains/route.hpp"

#include <algorithm>
#include <cassert>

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
constexpr std::size_t window_calls = 1024;
constexpr traffic full_route{4096, 32 * mebibyte};
constexpr traffic overfull_route{16'384, 128 * mebibyte};
constexpr traffic full_client{16'384, 64 * mebibyte};
/// Within a node's `pending_requests`, and what a link holds unsent.
constexpr traffic overfull_client{49'152, 256 * mebibyte};
/// What a call's message holds beside the method's name and the arguments, and then some.
constexpr std::uint64_t envelope_bytes = 128;

/// Copies of buffers count too, but only so far that the next call can always be on its way.
constexpr std::uint64_t max_counted_buffer_bytes = 16 * mebibyte;

constexpr unsigned max_logged_a_second = 10;

std::uint64_t draw_first_call() {
  return os::random_number(1, UINT64_MAX / 2);
}

bool is_of_topic(std::string_view grain, std::string_view method, std::string_view wanted) {
  return method == wanted && messages::type_in(grain) == messages::topic::type;
}

/// Subscriptions and copies of shared data ask without end, so a node that stops must not wait.
/// Nor for a swarm's calls, which are made again.
bool is_work(std::string_view grain, std::string_view method) {
  return !messages::swarm::is_swarm_type(messages::type_in(grain)) &&
         !is_of_topic(grain, method, messages::topic::read) &&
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
  if (caller.open_calls) {
    const std::scoped_lock lock(mutex_);
    caller_name_ = caller.name;
    open_calls_ = caller.open_calls;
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

void grain_route::keep_for_flush(error cause) {
  has_lost_a_send_ = true;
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
  const bool counts = is_work(name_, call.method);
  if (counts) {
    context_->work.begin_call();
  }
  std::unique_lock lock(mutex_);
  if (counts && open_calls_) {
    ++*(call.counted_in = open_calls_);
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

void grain_route::ask_to_drop(const outgoing_call& call, std::unique_lock<std::mutex>& lock) const {
  if (const messages::cancel_request cancel{call.request}; cancel.id != 0) {
    const auto node = node_;
    lock.unlock();
    node->wire().send(cancel, net::urgency::immediate);
    lock.lock();
  }
}

void grain_route::on_answer(std::uint64_t number, const std::shared_ptr<connection>& node,
                            messages::reply_body body) {
  auto answer = net::reply_as<messages::grain_answer>(std::move(body));
  const bool is_lost = !answer && node->is_closed();
  const bool never_ran = answer ? answer->is_bounced : is_lost && node->has_closed_grains();
  std::unique_lock lock(mutex_);
  --in_flight_;
  const auto call = calls_.find(number);
  assert(call != calls_.end() && call->second.is_sent);
  if (never_ran) {
    put_back(call, answer ? answer->failure.value_or(error{}) : answer.error());
  } else if (is_lost) {
    place_.reset();
    needs_fence_ = true;
    answer.error().work = outcome::unknown;
    end(call, fail(std::move(answer.error())));
  } else if (!answer && call->second.recalled_for) {
    end(call, fail(*call->second.recalled_for));
  } else {
    setbacks_ = 0;
    detour_ = 0;
    seen_ = answer ? answer->mark.value_or(seen_) : seen_;
    if (answer && answer->saved_at > stamp_.revision) {
      stamp_.revision = answer->saved_at;
      context_->locator->note(stamp_);
    }
    end(call, answer.and_then([](messages::grain_answer& given) {
      return given.failure ? fail(std::move(*given.failure))
                           : result<bytes>(std::move(given.value));
    }));
  }
  advance(lock);
}

void grain_route::put_back(call_map::iterator call, const error& cause) {
  if (std::exchange(call->second.is_sent, false) && std::exchange(place_, std::nullopt) &&
      setbacks_++ == 0) {
    stalled_since_ = net::running_time();
  }
  if (call->second.is_abandoned) {
    call->second.answer.reset();
    end(call, {});
  } else if (call->second.recalled_for) {
    end(call, fail(*call->second.recalled_for));
  } else if (in_flight_ == 0) {
    end_overdue(cause);
  }
}

void grain_route::search() {
  std::unique_lock lock(mutex_);
  grain_locator::search next{{.name = name_,
                              .near = near_,
                              .fence = needs_fence_,
                              .seen = seen_,
                              .is_finishing = context_->work.is_finishing,
                              .method = calls_.empty() ? "" : calls_.begin()->second.method,
                              .destination = destination_},
                             detour_,
                             std::bind_front(&grain_route::on_found, shared_from_this())};
  lock.unlock();
  context_->locator->find(std::move(next));
}

void grain_route::on_found(grain_locator::outcome found) {
  std::unique_lock lock(mutex_);
  is_searching_ = false;
  // Calls with a new ticket could pass those that have the old one.
  assert(in_flight_ == 0 && !place_);
  if (found && is_current_ && !(*is_current_)()) {
    found =
        tl::unexpected(search_failure{{errc::superseded, "its caller may have a successor", {}}});
  }
  if (found) {
    node_ = found->node;
    entry_ = found->ticket.entry;
    if (const auto before = std::exchange(stamp_, found->stamp); before.store == stamp_.store) {
      stamp_ = before;
    } else if (before.is_in_memory && before.revision != 0 && stamp_.store != 0) {
      found->rollback = {errc::rolled_back,
                         name_ + " has lost its saves, which were kept in the memory of a first "
                                 "node that has since restarted",
                         {}};
    }
    if (auto cause = std::exchange(found->rollback, std::nullopt)) {
      seen_ = {};
      // One-way calls go on, as nothing would be gained by losing them too.
      if (!calls_.empty() && !calls_.begin()->second.answer && context_->may_log()) {
        os::log_warning(cause->message);
      }
      rollback_ = std::make_unique<error>(std::move(*cause));
    }
    place_ = std::move(*found);
    last_sent_ = 0;
    needs_fence_ = false;
    was_found_ = true;
  } else if (const auto& cause = found.error().cause;
             // Where the grain has had a device, that one is probably restarting.
             cause.code == errc::unavailable || (was_found_ && cause.code == errc::no_device)) {
    stalled_since_ = setbacks_++ == 0 ? net::running_time() : stalled_since_;
    detour_ += found.error().blames_first_node ? 1 : 0;
    end_overdue(cause);
  } else {
    while (!calls_.empty()) {
      end(calls_.begin(), fail(cause));
    }
  }
  advance(lock);
}

void grain_route::end(call_map::iterator call, result<bytes> outcome) {
  if (!outcome && !call->second.answer) {
    keep_for_flush(outcome.error());
  }
  ended_.emplace_back(std::move(call->second), std::move(outcome));
  calls_.erase(call);
}

void grain_route::end_overdue(const error& cause) {
  const auto now = net::running_time();
  const auto patience = context_->options.grain_patience;
  // A one-way call that failed would be lost, since its sender has been saved as having made it.
  if (context_->work.awaits_store &&
      std::ranges::any_of(calls_, [](const auto& each) { return !each.second.answer; })) {
    stalled_since_ = now;
  }
  while (!calls_.empty() &&
         std::chrono::floor<std::chrono::milliseconds>(
             now - std::max(stalled_since_, calls_.begin()->second.made_at)) > patience) {
    end(calls_.begin(),
        fail(error{
            cause.code == errc::overloaded ? errc::overloaded : errc::unavailable,
            fmt::format("{} took no call for {} ms: {}", name_, patience.count(), cause.message),
            cause.origin}));
  }
}

bool grain_route::send_next(std::unique_lock<std::mutex>& lock) {
  const auto next = calls_.upper_bound(last_sent_);
  if (!place_ || refusal_ || in_flight_ >= window_calls || next == calls_.end()) {
    return false;
  }
  auto& call = next->second;
  assert(!call.is_sent);
  const auto number = last_sent_ = next->first;
  if (rollback_ && call.answer) {
    end(next, fail(*std::exchange(rollback_, nullptr)));
    return true;
  }
  if (const auto size_bytes =
          call.arguments.size() + call.method.size() + caller_name_.size() + envelope_bytes;
      size_bytes > place_->message_limit_bytes) {
    end(next, fail(errc::limit_exceeded,
                   fmt::format("a call of {} bytes is over the limit message_bytes of {}",
                               size_bytes, place_->message_limit_bytes)));
    return true;
  }
  if (has_lost_a_send_ && is_of_topic(name_, call.method, messages::topic::publish)) {
    has_lost_a_send_ = false;
    call.method = messages::topic::publish_after_loss;
  }
  // While the grain is busy, or nobody waits, calls can gather.
  const auto when =
      call.answer && in_flight_ == 0 ? net::urgency::immediate : net::urgency::batched;
  messages::call_grain message{place_->ticket, call.method,
                               call.arguments, !call.answer,
                               number,         context_->work.is_finishing,
                               identity_,      open_calls_ ? caller_name_ : context_->name};
  const auto node = node_;
  call.is_sent = true;
  call.request = 0;
  ++in_flight_;
  lock.unlock();
  const auto request = node->try_request(
      std::move(message),
      std::bind_front(&grain_route::on_answer, shared_from_this(), number, node), when);
  lock.lock();
  if (const auto sent = calls_.find(number); request == 0) {
    --in_flight_;
    put_back(sent, {errc::unavailable, "its node has gone", {}});
  } else if (sent != calls_.end()) {
    sent->second.request = request;
    if (sent->second.is_sent && (sent->second.is_abandoned || sent->second.recalled_for)) {
      ask_to_drop(sent->second, lock);
    }
  }
  return true;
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
    --*call.counted_in;
  }
  const bool was_work = is_work(name_, call.method);
  if (!outcome && !call.is_abandoned && !call.method.empty() && was_work) {
    note_if_cut_off(outcome.error());
  }
  if (call.answer) {
    (*call.answer)(std::move(outcome));
  }
  if (was_work) {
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
