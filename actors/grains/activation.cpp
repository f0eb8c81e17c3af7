#include "actors/grains/activation.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "actors/grains/call_answer.hpp"
#include "os/log.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

/// How long a busy grain keeps its thread from the others.
constexpr auto time_slice = 1ms;
/// An open queue takes more memory than all the rest of an idle grain.
constexpr auto queue_idle_time = 1s;
/// For the first call, which follows its ticket at once.
constexpr auto empty_idle_time = 5s;
constexpr auto pause_after_failed_save = 5s;
constexpr auto lapse_check_interval = 500ms;
/// For buffers that may change with no turn of the grain's.
constexpr auto poll_interval = 1s;

error lapsed() {
  return {errc::unavailable, "its node cannot reach the cluster store", {}};
}

} // namespace

activation::activation(grain_services& node, placing where, std::string name,
                       std::uint64_t identity, std::shared_ptr<const net::lease_term> term,
                       net::grain_listing claimed)
    : node_(node), where_(std::move(where)),
      strand_(std::make_shared<grain_strand>(node.threads, std::move(name), identity)),
      term_(std::move(term)), last_call_(steady_clock::now()) {
  if (term_) {
    saver_.emplace(grain_saver::setting{*this, *strand_, *node.checkpoints, where_.tally,
                                        where_.type.options.saving},
                   node.directory, node.files, std::move(claimed));
  }
}

activation::~activation() {
  net::cancel_timer(alarm_);
}

template <class Change>
void activation::tell(Change change) {
  strand_->post([self = shared_from_this(), change = std::move(change)]() mutable {
    change();
    if (!std::exchange(self->is_working_, true)) {
      work(self);
    }
  });
}

void activation::wake() {
  tell([] {});
}

void activation::use_term(std::shared_ptr<const net::lease_term> term) {
  tell([this, term = std::move(term)] {
    if (term_ && term_ != term) {
      term_ = term;
      needs_reclaim_ = true;
    }
  });
}

void activation::on_checkpoint_due() {
  tell([this] { is_checkpoint_due_ = true; });
}

void activation::check_mark(messages::change_mark seen,
                            std::function<void(std::optional<error>)> done) {
  tell([this, seen, done = std::move(done)] {
    if (!saver_ || saver_->policy() == saving::never || !saver_->state().has_undone(seen)) {
      done(std::nullopt);
      return;
    }
    const auto setback = std::exchange(setback_, nullptr);
    done(from_here({errc::rolled_back,
                    fmt::format("{}; a call that it had answered is undone",
                                setback ? setback->message
                                        : name() + " is back at its last save, as its node or its "
                                                   "device was lost"),
                    {}}));
  });
}

void activation::evict(std::function<void()> done) {
  tell([this, done = std::move(done)] {
    if (is_working_ || has_ended_ || on_evicted_) {
      done();
    } else {
      on_evicted_ = done;
    }
  });
}

void activation::stop(bool saves) {
  tell([this, saves] {
    is_stopping_ = true;
    saves_ = saves;
  });
}

void activation::hurry(error cause) {
  tell([this, cause = std::move(cause)] { strand_->abandon_grain_waits(cause); });
}

void activation::abort(error cause) {
  tell([this, cause = std::move(cause)] {
    aborted_by_ = std::make_unique<error>(cause);
    strand_->abandon_all_waits(cause);
  });
}

void activation::probe(messages::probe_grain search, std::shared_ptr<probe_answer> answer) {
  strand_->post(
      [self = shared_from_this(), search = std::move(search), answer = std::move(answer)] {
        // The answer that the first of the path waits for may need only a commit.
        if (!self->saver_ || !self->saver_->holds_answers()) {
          self->strand_->answer_probe(search, answer);
        }
      });
}

void activation::probe_if_running(messages::probe_grain search,
                                  std::shared_ptr<probe_answer> answer,
                                  std::function<void()> otherwise) {
  strand_->post([self = shared_from_this(), search = std::move(search), answer = std::move(answer),
                 otherwise = std::move(otherwise)] {
    const auto is_probed = [&](const waiting_call& call) {
      return call.message.number == search.call;
    };
    if (self->running_calls_ != nullptr && std::ranges::any_of(*self->running_calls_, is_probed)) {
      self->strand_->answer_probe(search, answer);
    } else {
      otherwise();
    }
  });
}

detail::detached activation::work(std::shared_ptr<activation> self) {
  self->idle_since_ = time_point::max();
  auto slice_end = steady_clock::now() + time_slice;
  while (auto turn = self->next_turn()) {
    self->strand_->begin_turn();
    const auto outcome = co_await std::move(*turn);
    if (!outcome) {
      os::log_warning(to_string(self->from_here(outcome.error())));
    }
    self->needs_accounting_ |= self->strand_->has_others();
    co_await self->strand_->others();
    if (steady_clock::now() >= slice_end) {
      co_await self->strand_->yield();
      slice_end = steady_clock::now() + time_slice;
    }
  }
  self->rest();
}

std::optional<task<void>> activation::next_turn() {
  if (has_ended_) {
    return std::nullopt;
  }
  if (auto cause = reason_to_end()) {
    if (!saver_ || !saver_->poll_busy()) {
      end(grain_ ? fail(std::move(*cause)) : result<void>());
    }
    return std::nullopt;
  }
  if (std::exchange(needs_accounting_, false) && grain_) {
    return account(false, false);
  }
  if (grain_ && grain_->commands().needs_tending()) {
    return go_back_if_fails(grain_->commands().tend());
  }
  const auto now = steady_clock::now();
  if (!grain_ && !where_.inbox->poll(shared_from_this())) {
    if (is_stopping_ || (saver_ && (on_evicted_ || now >= idle_deadline()))) {
      end(setback_ ? fail(*setback_) : result<void>());
    }
    return std::nullopt;
  }
  if (needs_reclaim_ && term_->holds() && now >= reclaim_from_) {
    return reclaim();
  }
  if (!may_run()) {
    do {
      where_.inbox->bounce_waiting(from_here(lapsed()));
    } while (where_.inbox->poll(shared_from_this()));
    return std::nullopt;
  }
  return grain_ ? next_turn_of_grain(now) : restore();
}

std::optional<task<void>> activation::next_turn_of_grain(time_point now) {
  if (!is_active_) {
    return activate();
  }
  if (grain_->wants_to_leave()) {
    return depart();
  }
  if (grain_->is_exposed() && now >= poll_at_) {
    poll_at_ = now + poll_interval;
    saver_->schedule(grain_->saved_bytes());
  }
  if (is_checkpoint_due_ && !saver_->poll_busy() && !(is_stopping_ && where_.inbox->is_empty())) {
    return checkpoint();
  }
  const bool timer_is_due = !is_stopping_ && grain_->next_timer() <= now;
  // They take turns, so that neither starves the other.
  if (!timer_is_due || timer_ran_last_) {
    while (where_.inbox->poll(shared_from_this())) {
      if (auto calls = where_.inbox->take(); !calls.empty()) {
        return serve(std::move(calls));
      }
    }
  }
  if (where_.inbox->is_empty() && (is_stopping_ || on_evicted_ || now >= idle_deadline())) {
    return depart();
  }
  if (timer_is_due) {
    return run_timer();
  }
  if (now >= queue_kept_until_) {
    grain_->commands().close_if_idle();
    queue_kept_until_ = now + queue_idle_time;
  }
  return std::nullopt;
}

std::optional<error> activation::reason_to_end() const {
  if (aborted_by_) {
    return *aborted_by_;
  }
  if (where_.seat.is_lost) {
    return error{errc::device_lost, "its device is lost", {}};
  }
  if (saver_ && saver_->state().is_superseded()) {
    return error{errc::superseded, "it is no longer this node's", {}};
  }
  return std::nullopt;
}

activation::time_point activation::idle_deadline() const {
  const auto idle_time =
      std::min<std::chrono::milliseconds>(where_.type.options.idle_time, 24h * 365 * 50);
  if (last_save_failed_) {
    return last_call_ + std::max<std::chrono::milliseconds>(idle_time, pause_after_failed_save);
  }
  return last_call_ + (grain_ || setback_ ? idle_time : empty_idle_time);
}

void activation::rest() {
  is_working_ = false;
  end_eviction();
  if (has_ended_) {
    return;
  }
  const auto now = steady_clock::now();
  const auto evictable_from = last_save_failed_ ? last_call_ + pause_after_failed_save : now;
  held_bytes_ =
      grain_ && grain_->has_used_device() ? std::max<std::uint64_t>(grain_->named_bytes(), 1) : 0;
  idle_since_ = evictable_from <= now ? last_call_ : time_point::max();

  auto due = next_duty(now);
  due = evictable_from > now ? std::min(due, evictable_from) : due;
  // A save that it waits for wakes it.
  if (!may_run() || reason_to_end()) {
    due = std::max(due, now + lapse_check_interval);
  }
  // An alarm that comes early finds nothing to do, which costs less than moving it at each call.
  if (due < alarm_at_) {
    net::cancel_timer(alarm_);
    alarm_at_ = due;
    alarm_ = net::start_timer(
        std::chrono::ceil<std::chrono::milliseconds>(due - now), [weak = weak_from_this()] {
          if (const auto self = weak.lock()) {
            self->tell([waking = self.get()] { waking->alarm_at_ = time_point::max(); });
          }
        });
  }
}

activation::time_point activation::next_duty(time_point now) const {
  if (!grain_) {
    return saver_ ? idle_deadline() : time_point::max();
  }
  if (is_stopping_ || !is_active_ || needs_reclaim_ || grain_->wants_to_leave() ||
      (is_checkpoint_due_ && !saver_->is_busy())) {
    return now;
  }
  return std::min({idle_deadline(), grain_->next_timer(),
                   grain_->commands().is_closable() ? queue_kept_until_ : time_point::max(),
                   grain_->is_exposed() ? poll_at_ : time_point::max()});
}

task<void> activation::reclaim() {
  const auto term = term_;
  const auto outcome = co_await saver_->state().reclaim(term->id());
  needs_reclaim_ = !outcome || term != term_;
  reclaim_from_ = outcome ? time_point() : steady_clock::now() + lapse_check_interval;
}

task<void> activation::restore() {
  grain_ = std::make_unique<live_grain>(where_.type, where_.tally, where_.seat,
                                        saver_ ? &*saver_ : nullptr,
                                        std::string(saver_ ? messages::key_in(name()) : ""));
  const auto outcome = co_await grain_->restore();
  co_await strand_->others();
  if (!outcome) {
    fail_to_start(outcome.error());
  }
}

task<void> activation::activate() {
  const auto hook = where_.type.behaviour.on_activate;
  auto outcome = co_await grain_->run_hook(hook);
  co_await strand_->others();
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
  if (saver_) {
    end({});
  }
}

task<void> activation::serve(std::list<waiting_call> calls) {
  timer_ran_last_ = last_save_failed_ = false;
  node_.checkpoints->note_work();
  const auto& method = *calls.front().method;
  std::vector<detail::invocation> invocations;
  invocations.reserve(calls.size());
  for (auto& call : calls) {
    invocations.push_back({std::move(call.message.arguments), node_.limits.json_depth});
  }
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
    if (!whole) {
      whole.error().work = outcome::unknown;
    }
  }
  last_call_ = steady_clock::now();
  // Only for a grain that is called often.
  queue_kept_until_ = last_call_ < queue_kept_until_ ? last_call_ + queue_idle_time : last_call_;

  note_progress();
  where_.tally.calls += calls.size();
  result<void> unheard;
  for (auto next = invocations.begin(); auto& call : calls) {
    auto reply = answer_to(std::move(*next++), method, whole, node_.limits.message_bytes);
    if (reply.failure) {
      reply.failure = from_here(std::move(*reply.failure));
      ++where_.tally.failed_calls;
      if (call.message.is_one_way) {
        unheard = fail(*reply.failure);
      } else {
        os::log_failed_work(
            fmt::format("a call to {} failed: {}", name(), to_string(*reply.failure)));
      }
    } else if (call.message.is_one_way) {
      reply.value = {};
    }
    if (saver_) {
      saver_->answer(std::move(call.respond), std::move(reply));
    } else {
      call.respond(std::move(reply));
    }
  }
  unwrap(std::move(unheard));
}

task<void> activation::run_timer() {
  timer_ran_last_ = true;
  auto outcome = co_await grain_->run_next_timer();
  auto accounted = co_await account(!outcome, false);
  unwrap(outcome ? std::move(accounted) : std::move(outcome));
}

task<void> activation::account(bool has_failed, bool is_const) {
  result<void> checked;
  if (grain_->has_unchecked_commands()) {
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
  const auto began = steady_clock::now();
  auto captured = co_await grain_->capture(save_purpose::checkpoint);
  if (!captured) {
    ++where_.tally.failed_saves;
    saver_->on_checkpoint_failed(captured.error());
    co_return;
  }
  const auto moved_bytes = *captured ? (*captured)->moved_bytes + (*captured)->fields.size() : 0;
  auto permit =
      node_.checkpoints->begin(grain_->saved_bytes(), steady_clock::now() - began, moved_bytes);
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
  if (saver_) {
    std::ignore = co_await saver_->rest();
    saver_->go_back();
    where_.inbox->end_tickets(
        from_here({errc::unavailable, "it is going back to its last save", {}}));
  }
  drop_grain();
  auto cause = from_here(std::move(outcome.error()));
  cause.message = fmt::format("{} is back at its last save, as work on its device failed: {}",
                              name(), cause.message);
  cause.work = outcome::not_run;
  os::log_error(cause.message);
  setback_ = std::make_unique<error>(std::move(cause));
}

task<void> activation::depart() {
  if (saver_ && saver_->is_busy()) {
    unwrap(co_await saver_->rest());
  }
  if (!grain_->commands().is_idle()) {
    unwrap(co_await go_back_if_fails(grain_->commands().flush()));
  }
  if (!grain_ || !may_run()) {
    co_return;
  }
  is_active_ = false;
  result<void> hook;
  if (const auto on_deactivate = where_.type.behaviour.on_deactivate) {
    hook = co_await grain_->run_hook(on_deactivate);
  }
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
    last_save_failed_ = true;
    last_call_ = steady_clock::now();
    end_eviction();
  }
}

void activation::drop_grain() {
  grain_.reset();
  is_active_ = last_save_failed_ = false;
}

void activation::end(result<void> outcome) {
  has_ended_ = true;
  where_.inbox->seal();
  where_.inbox->bounce_waiting(
      from_here(outcome ? error{errc::unavailable, "it is moving", {}} : outcome.error()));
  drop_grain();
  auto entry = entry_fate::gone;
  if (saver_ && !saver_->state().is_released()) {
    // A call or a hook that was cut off may have changed what no mark shows.
    const bool is_complete =
        saver_->policy() == saving::never || (outcome && saver_->history().is_complete());
    entry = is_complete ? entry_fate::to_remove : entry_fate::to_give_up;
  }
  node_.on_ended(name(), std::move(outcome), entry);
}

void activation::note_progress() const {
  if (is_stopping_) {
    ++node_.departures;
  }
}

void activation::end_eviction() {
  if (const auto done = std::exchange(on_evicted_, nullptr)) {
    done();
  }
}

error activation::from_here(error cause) const {
  if (cause.origin.empty()) {
    cause.origin = fmt::format("{} at {}", name(), node_.address);
  }
  return cause;
}

} // namespace gpubridge::actors
