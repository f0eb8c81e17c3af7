// How a route finds its grain, sends it the calls in their order, and sends again those that
// bounce.

#include <algorithm>
#include <cassert>

#include <fmt/core.h>

#include "client/grains/route.hpp"
#include "client/session/cluster_state.hpp"
#include "messages/topics.hpp"
#include "os/log.hpp"

namespace gpubridge::client {

namespace {

constexpr std::size_t window_calls = 1024;
/// What a call's message holds beside the method's name and the arguments, and then some.
constexpr std::uint64_t envelope_bytes = 128;

} // namespace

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
    found = tl::unexpected(search_failure{{errc::superseded, "its caller may have a successor"}});
  }
  if (found) {
    node_ = found->node;
    entry_ = found->ticket.entry;
    if (const auto before = std::exchange(stamp_, found->stamp); before.store == stamp_.store) {
      stamp_ = before;
    } else if (before.is_in_memory && before.revision != 0 && stamp_.store != 0) {
      found->rollback = {errc::rolled_back,
                         name_ + " has lost its saves, which were kept in the memory of a first "
                                 "node that has since restarted"};
    }
    if (auto cause = std::exchange(found->rollback, std::nullopt)) {
      seen_ = {};
      // One-way calls go on, as nothing would be gained by losing them too.
      if (!calls_.empty() && !calls_.begin()->second.answer && context_->may_log()) {
        os::log_warning(fmt::format("{}; the caller is {}", cause->message, caller_name()));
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
  if (has_lost_a_message_ && call.method == messages::topic::publish) {
    has_lost_a_message_ = false;
    call.method = messages::topic::publish_after_loss;
  }
  // While the grain is busy, or nobody waits, calls can gather.
  const auto when =
      call.answer && in_flight_ == 0 ? net::urgency::immediate : net::urgency::batched;
  messages::call_grain message{place_->ticket, call.method,  call.arguments,
                               !call.answer,   number,       context_->work.is_finishing,
                               identity_,      caller_name()};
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
    put_back(sent, {errc::unavailable, "its node has gone"});
  } else if (sent != calls_.end()) {
    sent->second.request = request;
    if (sent->second.is_sent && (sent->second.is_abandoned || sent->second.recalled_for)) {
      ask_to_drop(sent->second, lock);
    }
  }
  return true;
}

} // namespace gpubridge::client
