// What a grain arranges to have run with no call: timers, reminders, tasks in the background, and
// its topics' messages.

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include <gpubridge/limits.hpp>
#include <gpubridge/promise.hpp>

#include "actors/grains/live_grain.hpp"
#include "client/hosting/open_calls.hpp"
#include "cluster/runtime/timers.hpp"
#include "messages/codec.hpp"
#include "messages/topics.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

/// For a reminder's calls, before a save that holds up the grain's own. They may be waiting for it.
constexpr std::chrono::milliseconds holding_patience{1000};

live_grain::time_point from_now(std::chrono::milliseconds delay) {
  return os::now() + net::bounded(delay);
}

} // namespace

live_grain::time_point live_grain::next_timer() const {
  return timers_.empty() ? time_point::max()
                         : std::ranges::min_element(timers_, {}, &running_timer::due)->due;
}

task<void> live_grain::run_next_timer() {
  const auto first = std::ranges::min_element(timers_, {}, &running_timer::due);
  first->due = time_point::max();
  const auto name = first->name;
  const auto action = first->action;
  prepare_to_undo(true, false);
  auto outcome = co_await (*action)();
  // Unless it has replaced or cancelled itself.
  if (const auto same = std::ranges::find(timers_, action, &running_timer::action);
      same != timers_.end()) {
    if (same->pause) {
      same->due = from_now(*same->pause);
    } else {
      timers_.erase(same);
    }
  }
  if (!outcome) {
    outcome.error().message =
        fmt::format("the timer '{}' failed: {}", name, outcome.error().message);
  }
  unwrap(std::move(outcome));
}

void live_grain::set_timer(const std::string& timer, std::chrono::milliseconds delay, bool repeats,
                           step action) {
  cancel_timer(timer);
  timers_.push_back({timer, from_now(delay), repeats ? std::optional(delay) : std::nullopt,
                     std::make_shared<step>(std::move(action)), is_activating_});
}

bool live_grain::has_timers_of_calls() const {
  return !std::ranges::all_of(timers_, &running_timer::is_from_activation);
}

void live_grain::cancel_timer(const std::string& timer) {
  refuse_if_interleaved("set or cancel a timer");
  std::erase_if(timers_, [&](const running_timer& each) { return each.name == timer; });
}

std::chrono::system_clock::time_point live_grain::now() const {
  return os::wall_time();
}

result<const detail::grain_method*> live_grain::method_named(const std::string& name) const {
  const auto& methods = type_.behaviour.methods;
  const auto found = std::ranges::find(methods, name, &detail::grain_method::name);
  if (found == methods.end()) {
    return fail(errc::unknown_method,
                fmt::format("the grain type {} has no method '{}'", type_.name, name));
  }
  return &*found;
}

void live_grain::set_reminder(const std::string& reminder, reminder_schedule when,
                              const std::string& method, bytes arguments) {
  refuse_if_interleaved("set a reminder");
  if (saver_ == nullptr || saver_->policy() == saving::never) {
    throw bad_result({errc::unsupported,
                      fmt::format("cannot set the reminder '{}', as {}; use a timer", reminder,
                                  saver_ == nullptr ? "a stateless worker saves nothing"
                                                    : "the grain's type has saving::never")});
  }
  unwrap(method_named(method));
  // Or the activation that a reminder brings about would put it off, each time.
  unwrap(reminders_.set(reminder, when, method, std::move(arguments), is_activating_));
}

void live_grain::cancel_reminder(const std::string& reminder) {
  refuse_if_interleaved("cancel a reminder");
  reminders_.cancel(reminder);
}

task<void> live_grain::run_next_reminder() {
  const auto reminder = first_reminder();
  const auto method = method_named(reminder.method);
  std::array call{detail::invocation{shared_bytes(reminder.arguments), max_json_depth}};
  result<void> outcome = method.map([](const auto*) {});
  if (method) {
    set_reminding(true);
    outcome = co_await run_method(**method, call);
    co_await strand_.others();
    set_reminding(false);
    if (const auto& answer = call.front().answer; outcome && answer && !*answer) {
      outcome = fail(answer->error());
    }
    if (!outcome || has_unchecked_commands()) {
      auto checked = co_await check_commands(!outcome);
      outcome = outcome ? std::move(checked) : outcome;
    }
    end_turn(*method, !outcome);
  }
  reminders_.on_run(reminder, !outcome);
  if (!outcome) {
    outcome.error().message = fmt::format("the reminder '{}' failed, and will run again: {}",
                                          reminder.name, outcome.error().message);
  }
  unwrap(std::move(outcome));
}

void live_grain::set_reminding(bool is_reminding) {
  is_reminding_ = is_reminding;
  if (client_) {
    auto& calls = *client::hosting::tally_of_calls(*client_);
    calls.is_marking = is_reminding;
    if (!is_reminding && calls.marked != 0) {
      reminded_at_ = std::min(reminded_at_, os::now());
    }
  }
}

bool live_grain::has_reminder_calls(std::chrono::milliseconds patience) const {
  return reminded_at_ != time_point::max() && os::now() < reminded_at_ + patience &&
         client::hosting::tally_of_calls(cluster())->marked != 0;
}

task<void> live_grain::await_reminder_calls() const {
  for (std::chrono::milliseconds pause{1}; has_reminder_calls(holding_patience);
       pause = std::min(2 * pause, holding_patience / 16)) {
    auto resting = sleep(pause);
    if (const auto rested = co_await resting; !rested) {
      break;
    }
  }
}

void live_grain::start_task(const std::string& name, step action) {
  refuse_if_interleaved("spawn a task");
  if (!tasks_) {
    tasks_ = std::make_unique<background_tasks>(strand_, owner_);
  }
  unwrap(tasks_->start(name, std::move(action)));
}

void live_grain::cancel_task(const std::string& name) {
  refuse_if_interleaved("cancel a task");
  if (tasks_) {
    tasks_->cancel(name);
  }
}

void live_grain::cancel_tasks() {
  if (tasks_) {
    tasks_->cancel_all();
  }
}

task<void> live_grain::run_next_slice() {
  prepare_to_undo(true, false);
  const auto job = tasks_->run_next();
  if (!job) {
    co_return;
  }
  co_await strand_.others();
  auto outcome = job->outcome().value_or(result<void>());
  if (!outcome || has_unchecked_commands()) {
    auto checked = co_await check_commands(!outcome);
    outcome = outcome ? std::move(checked) : outcome;
  }
  if (!outcome) { // A slice that is undone is so in all but the task's own variables.
    tasks_->cancel(*job);
    outcome.error().message =
        fmt::format("the task '{}' failed: {}", job->name(), outcome.error().message);
  }
  unwrap(std::move(outcome));
}

future<void> live_grain::subscribe_method(const std::string& topic, const std::string& method) {
  if (saver_ == nullptr) {
    return future<void>(fail(errc::unsupported, "a stateless worker cannot subscribe to a topic"));
  }
  if (const auto known = method_named(method); !known && !method.empty()) {
    return future<void>(fail(known.error()));
  }
  const messages::topic::subscriber self{strand_.name(), method};
  return cluster()
      .grain(messages::topic::type, topic)
      .call_by_name(messages::topic::subscribe, messages::encode(self))
      .transform([](const bytes&) {});
}

} // namespace gpubridge::actors
