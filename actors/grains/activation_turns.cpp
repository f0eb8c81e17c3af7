// What each of an activation's turns does. activation.cpp picks the next one.

#include <fmt/core.h>

#include "actors/grains/activation.hpp"
#include "actors/grains/call_answer.hpp"
#include "client/hosting/unwanted_answers.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;

/// For a reminder whose work has sent the grain back to its last save, and would again.
constexpr auto pause_after_setback = 5s;
/// Long enough for the activation to end, so that the scanner decides when to try again.
constexpr auto pause_after_failed_start = 30s;
/// For interleaved calls, when the grain leaves. One may be waiting for a call that cannot come.
constexpr auto interleaved_grace = 1s;
/// For a reminder's calls. A checkpoint that is put off holds nobody up.
constexpr auto checkpoint_patience = 10s;

messages::trace_span span_of_call(const std::string& method, activation::time_point start,
                                  const std::string& grain, const std::string& caller,
                                  std::chrono::duration<double, std::milli> waited) {
  messages::trace_span span{"grain calls", method, start.time_since_epoch()};
  span.detail = fmt::format("{}, called by {}, waited {:.3f} ms", grain, caller, waited.count());
  return span;
}

} // namespace

task<void> activation::reacquire() {
  const auto term = term_;
  const auto outcome = co_await saver_->state().reacquire(term->id());
  needs_reacquire_ = !outcome || term != term_;
  reacquire_from_ = outcome ? time_point() : os::now() + lapse_check_interval;
}

task<void> activation::restore() {
  grain_ = std::make_unique<live_grain>(where_.type, where_.tally, where_.home_device,
                                        saver_ ? &*saver_ : nullptr, *strand_, *this, term_);
  starts_unasked_ = false;
  is_restored_unasked_ = where_.inbox->is_empty();
  const auto outcome = co_await grain_->restore();
  co_await strand_->others();
  if (!outcome) {
    fail_to_start(outcome.error());
  }
}

task<void> activation::activate() {
  const auto hook = where_.type.behaviour.on_activate;
  grain_->set_activating(true);
  auto outcome = co_await grain_->run_hook(hook);
  co_await strand_->others();
  grain_->set_activating(false);
  if (outcome && (hook != nullptr || grain_->has_unchecked_commands())) {
    outcome = co_await account(false, false);
  }
  if (!outcome && saver_) {
    unwrap(co_await saver_->rest());
  }
  // After a failed save, dropping the grain would lose what it could not save.
  is_active_ = outcome || last_save_failed_;
  if (!is_active_) {
    fail_to_start(outcome.error());
  } else {
    unwrap(outcome);
  }
}

void activation::fail_to_start(error cause) {
  drop_grain();
  cause.message = fmt::format("cannot activate {}: {}", name(), cause.message);
  cause.work = outcome::not_run;
  cause = from_here(std::move(cause));
  if (reason_to_end() || cause.code == errc::unavailable) {
    where_.inbox->bounce_waiting(cause);
  } else {
    os::log_warning(cause.message);
    where_.inbox->fail_waiting(cause);
  }
  if (is_restored_unasked_) {
    // A caller that has just got its ticket is to hear the cause, and not that the grain has left.
    restores_from_ = os::now() + pause_after_failed_start;
  } else if (saver_) {
    end({});
  }
}

task<void> activation::serve(std::list<waiting_call> calls) {
  chore_ran_last_ = last_save_failed_ = false;
  node_.checkpoints->note_work();
  const auto& method = *calls.front().method;
  if (method.is_interleaved && !setback_) {
    start_interleaved(std::move(calls));
    co_return;
  }
  is_amid_change_ = !method.is_const;
  auto invocations = invocations_of(calls);
  result<void> whole;
  const auto setback = std::exchange(setback_, nullptr);
  if (setback) {
    whole = fail(*setback);
  } else {
    running_calls_ = &calls;
    whole = co_await grain_->run_method(method, invocations);
    running_calls_ = nullptr;
    auto accounted = co_await account(!whole, method.is_const);
    whole = whole ? std::move(accounted) : whole;
    grain_->end_turn(&method, !whole);
    if (!whole) {
      whole.error().work = outcome::unknown;
    }
  }
  last_call_ = os::now();
  // Only for a grain that is called often.
  queue_kept_until_ = last_call_ < queue_kept_until_ ? last_call_ + queue_idle_time : last_call_;

  answer(calls, invocations, whole);
}

std::vector<detail::invocation> activation::invocations_of(std::list<waiting_call>& calls) const {
  std::vector<detail::invocation> invocations;
  invocations.reserve(calls.size());
  const auto now = os::now();
  for (auto& call : calls) {
    call.started_at = now;
    invocations.push_back({std::move(call.message.arguments), node_.limits.json_depth});
  }
  return invocations;
}

void activation::answer(std::list<waiting_call>& calls, std::span<detail::invocation> invocations,
                        const result<void>& whole) {
  note_progress();
  const auto& method = *calls.front().method;
  where_.tally.calls += calls.size();
  const auto now = os::now();
  strand_->count_calls(static_cast<std::uint32_t>(calls.size()));
  auto& times = times_of(method);
  time_histogram::batch until_start(times.until_start);
  time_histogram::batch until_answer(times.until_answer);
  // The answer may wait for a save.
  const bool is_timed_later =
      (saver_ && saver_->policy() == saving::every_call) || node_.traces->follows(nullptr);
  const auto heard_of = grain_->revision_heard_of();
  std::optional<error> unheard;
  for (auto next = invocations.begin(); auto& call : calls) {
    auto reply = answer_to(std::move(*next++), method, whole, node_.limits.message_bytes);
    if (reply.failure) {
      reply.failure = from_here(std::move(*reply.failure));
      ++where_.tally.failed_calls;
      if (call.message.is_one_way) {
        unheard = *reply.failure;
      } else {
        os::log_failed_work(
            fmt::format("a call to {} failed: {}", name(), to_string(*reply.failure)));
      }
    } else if (call.message.is_one_way) {
      client::hosting::free_buffer_in(where_.home_device.client, std::exchange(reply.value, {}));
    }
    reply.saved_at = heard_of;
    until_start.add(call.started_at - call.arrived_at);
    if (is_timed_later) {
      call.respond = measured(call, times);
    } else {
      until_answer.add(now - call.arrived_at);
    }
    if (next == invocations.end()) { // A caller that has its last answer finds all counted.
      until_start.flush();
      until_answer.flush();
    }
    if (saver_) {
      saver_->answer(std::move(call.respond), std::move(reply));
    } else {
      call.respond(std::move(reply));
    }
  }
  if (unheard) {
    os::log_warning(to_string(*unheard));
  }
}

call_times& activation::times_of(const detail::grain_method& method) const {
  return where_.tally.times[&method - where_.type.behaviour.methods.data()];
}

net::channel::reply_handler activation::measured(waiting_call& call, call_times& times) const {
  std::optional<messages::trace_span> span;
  if (node_.traces->follows(nullptr)) {
    span = span_of_call(call.method->name, call.arrived_at, name(), call.message.caller_name,
                        call.started_at - call.arrived_at);
  }
  return [&times, traces = node_.traces, arrived_at = call.arrived_at, span = std::move(span),
          respond = std::move(call.respond)](messages::reply_body reply) mutable {
    times.until_answer.add(os::now() - arrived_at);
    if (span) {
      const auto* const given = std::get_if<messages::grain_answer>(&reply);
      span->detail += given != nullptr && given->failure ? ": " + given->failure->message : "";
      traces->add(nullptr, std::move(*span));
    }
    respond(std::move(reply));
  };
}

task<void> activation::run_reminder() {
  node_.checkpoints->note_work();
  const auto& due = grain_->first_reminder();
  const auto method = grain_->method_named(due.method);
  const auto waited = std::clamp<std::chrono::milliseconds>(reminder_now() - due.due(), 0ms, 24h);
  const auto began = os::now();
  std::optional<messages::trace_span> span;
  if (node_.traces->follows(nullptr)) {
    span =
        span_of_call(due.method, began, name(), fmt::format("the reminder '{}'", due.name), waited);
  }
  const auto outcome = co_await grain_->run_next_reminder();
  ++where_.tally.calls;
  where_.tally.failed_calls += outcome ? 0 : 1;
  strand_->count_calls(1);
  if (method) {
    auto& times = times_of(**method);
    times.until_start.add(waited);
    times.until_answer.add(waited + (os::now() - began));
  }
  if (span) {
    span->detail += outcome ? "" : ": " + outcome.error().message;
    node_.traces->add(nullptr, std::move(*span));
  }
  unwrap(outcome);
}

task<void> activation::run_chore() {
  const auto timer = grain_->next_timer();
  const auto reminder = next_reminder();
  const auto slice = grain_->next_slice();
  if (std::min({timer, reminder, slice}) > os::now()) {
    co_return; // A drain has just begun, or the clock has been set back.
  }
  chore_ran_last_ = is_amid_change_ = true;
  const bool is_timer = timer <= std::min(reminder, slice);
  result<void> outcome;
  if (is_timer) {
    outcome = co_await grain_->run_next_timer();
  } else if (reminder <= slice) {
    outcome = co_await run_reminder();
  } else {
    outcome = co_await grain_->run_next_slice();
    last_call_ = os::now();
  }
  auto accounted = co_await account(is_timer && !outcome, false);
  grain_->end_turn(nullptr, !outcome);
  unwrap(outcome ? std::move(accounted) : std::move(outcome));
}

task<void> activation::account(bool has_failed, bool is_const) {
  result<void> checked;
  if (has_failed || grain_->has_unchecked_commands()) {
    checked = co_await grain_->check_commands(has_failed);
  }
  result<void> noted;
  if (saver_ && saver_->policy() == saving::every_call) {
    noted = co_await grain_->save_for(save_purpose::answer);
  } else {
    noted = grain_->note_changes(is_const);
  }
  unwrap(checked ? std::move(noted) : std::move(checked));
}

task<void> activation::checkpoint() {
  is_checkpoint_due_ = false;
  saver_->on_checkpoint_begun();
  if (runs_chores() && grain_->has_reminder_calls(checkpoint_patience)) {
    saver_->schedule_under_any_policy(grain_->saved_bytes());
    co_return;
  }
  const auto began = os::now();
  auto captured = co_await grain_->capture(save_purpose::checkpoint);
  if (!captured) {
    ++where_.tally.failed_saves;
    saver_->on_checkpoint_failed(captured.error());
    co_return;
  }
  const auto moved_bytes = *captured ? (*captured)->moved_bytes + (*captured)->fields.size() : 0;
  auto permit = node_.checkpoints->begin(grain_->saved_bytes(), os::now() - began, moved_bytes);
  if (!*captured) {
    co_return;
  }
  const bool holds_grain = (*captured)->holds_grain;
  (*captured)->permit = std::move(permit);
  saver_->save_in_background(std::move(**captured));
  if (holds_grain) {
    unwrap(co_await saver_->rest());
  }
}

task<void> activation::go_back_if_fails(task<void> step) {
  auto outcome = co_await std::move(step);
  if (outcome) {
    co_return;
  }
  auto ending =
      end_interleaved({errc::unavailable, "the grain is going back to its last save"}, 0ms);
  unwrap(co_await std::move(ending));
  is_active_ = false;
  restores_from_ = os::now() + pause_after_setback;
  // The refused call has had the cause, so others need it only if something of theirs is undone.
  bool is_news = !grain_->is_past_undoing();
  if (saver_) {
    std::ignore = co_await saver_->rest();
    is_news |= saver_->history().has_unsaved_change() || saver_->policy() == saving::never;
    saver_->go_back();
    where_.inbox->end_tickets(from_here({errc::unavailable, "it is going back to its last save"}));
  }
  drop_grain();
  auto cause = from_here(std::move(outcome.error()));
  cause.message = fmt::format("{} is back at its last save, as work on its device failed: {}",
                              name(), cause.message);
  cause.work = outcome::not_run;
  if (is_news) {
    os::log_error(cause.message);
    setback_ = std::make_unique<error>(std::move(cause));
  }
}

task<void> activation::depart() {
  if (saver_ && saver_->is_busy()) {
    unwrap(co_await saver_->rest());
  }
  if (!grain_->commands().is_idle()) {
    unwrap(co_await go_back_if_fails(grain_->commands().flush()));
  }
  auto ending =
      end_interleaved({errc::unavailable, "the grain is leaving its node"}, interleaved_grace);
  unwrap(co_await std::move(ending));
  if (!grain_ || !may_run()) {
    co_return;
  }
  is_active_ = false;
  grain_->cancel_tasks();
  auto hook = co_await grain_->run_hook(where_.type.behaviour.on_deactivate);
  co_await strand_->others();
  if (grain_->has_unchecked_commands()) {
    auto checked = co_await grain_->check_commands(!hook);
    hook = hook ? std::move(checked) : hook;
  }
  note_progress();
  if (!hook) {
    os::log_warning("on_deactivate failed: " + to_string(from_here(hook.error())));
  }
  result<void> saved;
  if (saves_) {
    const auto purpose = is_stopping_ ? save_purpose::stop : save_purpose::departure;
    saved = co_await grain_->save_for(purpose);
  }
  if (is_stopping_ || (saved && saver_)) {
    end(std::move(saved));
  } else if (saved) {
    drop_grain();
  } else if (!reason_to_end()) {
    os::log_error(fmt::format("{} stays active: {}", name(), saved.error().message));
    grain_->stay();
    stay(saved.error());
    last_save_failed_ = true;
    last_call_ = os::now();
    end_eviction();
  }
}

} // namespace gpubridge::actors
