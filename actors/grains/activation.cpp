#include "actors/grains/activation.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "messages/topics.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;

/// How long a busy grain keeps its thread from the others.
constexpr auto time_slice = 1ms;
/// For the first call, which follows its ticket at once.
constexpr auto empty_idle_time = 5s;
constexpr auto pause_after_failed_save = 5s;
/// For buffers that may change with no turn of the grain's.
constexpr auto poll_interval = 1s;

result<void> failure_if(bool has_failed, const error* cause) {
  return has_failed ? fail(*cause) : result<void>();
}

} // namespace

activation::activation(grain_services& node, placing where, std::string name,
                       std::uint64_t identity, std::shared_ptr<const net::lease_term> term,
                       net::grain_listing acquired)
    : node_(node), where_(std::move(where)),
      strand_(std::make_shared<grain_strand>(node.threads, std::move(name), identity,
                                             where_.home_device.time->total)),
      term_(std::move(term)), last_call_(os::now()) {
  if (term_) {
    saver_.emplace(grain_saver::setting{*this, *strand_, *node.checkpoints, where_.tally,
                                        where_.type.options.saving},
                   node.directory, node.files, std::move(acquired));
  }
}

activation::~activation() {
  net::cancel_timer(alarm_);
}

template <class Change>
void activation::tell(Change change) {
  strand_->post([self = shared_from_this(), change = std::move(change)]() mutable {
    change();
    if (!self->is_working_.exchange(true)) {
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
      needs_reacquire_ = true;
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
                                                   "device was lost, or a backup was restored")}));
  });
}

void activation::evict(std::function<void()> done) {
  tell([this, done = std::move(done)] {
    if (is_working_ || has_ended_ || on_evicted_ || has_work_aside() ||
        (grain_ && grain_->side_bytes() != 0)) {
      done();
    } else {
      on_evicted_ = done;
    }
  });
}

void activation::start_unasked() {
  tell([this] { starts_unasked_ = !grain_; });
}

void activation::stop(bool saves) {
  tell([this, saves] {
    is_stopping_ = true;
    saves_ = saves;
    if (where_.inbox->is_empty()) {
      setback_.reset(); // It is no loss of this stop's.
    }
  });
}

void activation::hurry(error cause) {
  tell([this, cause = std::move(cause)] {
    strand_->abandon_grain_waits(cause);
    abandon_interleaved(cause);
  });
}

void activation::cut_turn_short(error cause) {
  tell([this, cause = std::move(cause)] {
    strand_->abandon_grain_waits_of_turn(cause);
    abandon_interleaved(cause);
  });
}

void activation::abort(error cause) {
  tell([this, cause = std::move(cause)] {
    aborted_by_ = std::make_unique<error>(cause);
    strand_->abandon_all_waits(cause);
    abandon_interleaved(cause);
  });
}

void activation::probe(messages::probe_grain search, std::shared_ptr<probe_answer> answer) {
  strand_->post(
      [self = shared_from_this(), search = std::move(search), answer = std::move(answer)] {
        if (auto* const home = self->home_of_interleaved(search.call)) {
          home->answer_probe(search, answer);
        } else if (!self->saver_ || !self->saver_->holds_answers()) {
          // Otherwise the answer that the first of the path waits for may need only a commit.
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
  auto slice_end = os::now() + time_slice;
  while (auto turn = self->next_turn()) {
    self->strand_->begin_turn();
    if (self->where_.inbox->may_have_interleaved()) {
      self->on_interleaved_call(); // In case this turn waits.
    }
    const auto outcome = co_await std::move(*turn);
    if (!outcome) {
      os::log_warning(to_string(self->from_here(outcome.error())));
    }
    self->needs_accounting_ |= self->strand_->has_others();
    co_await self->strand_->others();
    self->is_amid_change_ &= self->needs_accounting_;
    self->strand_->end_turn();
    self->publish_state();
    if (os::now() >= slice_end) {
      co_await self->strand_->yield();
      slice_end = os::now() + time_slice;
    }
  }
  self->rest();
}

std::optional<task<void>> activation::next_turn() {
  if (has_ended_) {
    return std::nullopt;
  }
  if (auto cause = reason_to_end()) {
    abandon_interleaved(*cause);
    if ((!saver_ || !saver_->poll_busy()) && interleaved_.empty()) {
      end(failure_if(grain_ != nullptr, &*cause));
    }
    return std::nullopt;
  }
  if (std::exchange(needs_accounting_, false) && grain_) {
    return account(false, false);
  }
  if (grain_ && grain_->commands().needs_tending()) {
    return go_back_if_fails(grain_->commands().tend());
  }
  const auto now = os::now();
  if (!grain_ && !where_.inbox->poll(shared_from_this()) && next_reminder() > now &&
      (!starts_unasked_ || is_stopping_)) {
    if (is_stopping_ || (saver_ && (on_evicted_ || move_ || now >= idle_deadline()))) {
      end(failure_if(setback_ != nullptr, setback_.get()));
    }
    return std::nullopt;
  }
  if (needs_reacquire_ && term_->holds() && now >= reacquire_from_) {
    return reacquire();
  }
  if (!may_run()) {
    return next_turn_while_paused();
  }
  return grain_ ? next_turn_of_grain(now) : restore();
}

bool activation::may_run() const {
  return !term_ || (term_->holds() && !needs_reacquire_ &&
                    (is_stopping_ || node_.store != store_phase::closing));
}

std::optional<task<void>> activation::next_turn_while_paused() {
  do {
    where_.inbox->bounce_waiting(from_here({errc::unavailable, "its node " + term_->trouble()}));
  } while (where_.inbox->poll(shared_from_this()));
  if (node_.store != store_phase::closing || !grain_ || saver_->poll_busy()) {
    return std::nullopt;
  }
  if (is_checkpoint_due_ && term_->holds()) {
    return checkpoint();
  }
  if (!saver_->history().is_complete()) {
    saver_->schedule_under_any_policy(grain_->saved_bytes());
  } else if (is_stopping_ && interleaved_.empty() &&
             // A topic that leaves without its hook tells its subscribers of a gap.
             (where_.type.behaviour.on_deactivate == nullptr ||
              where_.type.name == messages::topic::type)) {
    end({});
  }
  return std::nullopt;
}

std::optional<task<void>> activation::next_turn_of_grain(time_point now) {
  if (!is_active_) {
    return activate();
  }
  if (grain_->wants_to_leave()) {
    return depart();
  }
  if (move_ && !is_stopping_) {
    return depart_to_move();
  }
  if (grain_->is_exposed() && now >= poll_at_) {
    poll_at_ = now + poll_interval;
    saver_->schedule(grain_->saved_bytes());
  }
  if (is_checkpoint_due_ && !saver_->poll_busy() && !(is_stopping_ && where_.inbox->is_empty())) {
    return checkpoint();
  }
  const bool chore_is_due = next_chore() <= now;
  // They take turns, so that neither starves the other.
  if (!chore_is_due || chore_ran_last_) {
    while (where_.inbox->poll(shared_from_this())) {
      if (auto calls = where_.inbox->take(); !calls.empty()) {
        return serve(std::move(calls));
      }
    }
  }
  if (where_.inbox->is_empty() && (is_stopping_ || on_evicted_ || now >= idle_deadline())) {
    return depart();
  }
  if (chore_is_due) {
    return run_chore();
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
  if (where_.home_device.is_lost) {
    return error{errc::device_lost, "its device is lost"};
  }
  if (saver_ && saver_->state().is_superseded()) {
    return error{errc::superseded, "it is no longer this node's"};
  }
  return std::nullopt;
}

bool activation::runs_chores() const {
  return !node_.is_draining && (!term_ || node_.store == store_phase::open);
}

activation::time_point activation::next_reminder() const {
  auto due = grain_ ? grain_->next_reminder() : net::no_reminder;
  if (!grain_ && saver_ && saver_->policy() != saving::never) {
    due = saver_->state().first_reminder();
  }
  if (due == net::no_reminder || is_stopping_ || !runs_chores()) {
    return time_point::max();
  }
  const auto left = due - reminder_now();
  // One that is due comes after a timer that has been so for longer, and before the present.
  const auto at = os::now() + (left > 0ms ? net::bounded(left) : std::max(left, -1000ms) - 1ms);
  return grain_ ? at : std::max(at, restores_from_);
}

activation::time_point activation::next_chore() const {
  return runs_chores() ? std::min({grain_->next_timer(), next_reminder(), grain_->next_slice()})
                       : time_point::max();
}

bool activation::has_work_aside() const {
  return !interleaved_.empty() || (grain_ && grain_->has_tasks());
}

activation::time_point activation::idle_deadline() const {
  const auto idle_time =
      std::min<std::chrono::milliseconds>(where_.type.options.idle_time, 24h * 365 * 50);
  auto deadline = last_call_ + (grain_ || setback_ ? idle_time : empty_idle_time);
  if (last_save_failed_) {
    deadline = last_call_ + std::max<std::chrono::milliseconds>(idle_time, pause_after_failed_save);
  }
  // It would only be woken again, or has been for this very reminder.
  const auto reminder = next_reminder();
  const bool is_needed_soon = reminder != time_point::max() &&
                              reminder < std::max(deadline, os::now()) + (2 * reminder_lead);
  return is_needed_soon || has_work_aside() ? time_point::max() : deadline;
}

void activation::publish_state() {
  auto size_bytes = grain_ ? grain_->side_bytes() : 0;
  if (grain_ && grain_->has_used_device()) {
    size_bytes += std::max<std::uint64_t>(grain_->named_bytes(), 1);
  }
  if (size_bytes != held_bytes_) {
    where_.home_device.held_bytes += size_bytes - held_bytes_.exchange(size_bytes);
  }
  is_movable_.store(is_active_ && !last_save_failed_ && !would_lose_work(),
                    std::memory_order_relaxed);
}

void activation::rest() {
  is_working_ = false;
  end_eviction();
  if (has_ended_) {
    return;
  }
  const auto now = os::now();
  const auto evictable_from = last_save_failed_ ? last_call_ + pause_after_failed_save : now;
  publish_state();
  idle_since_ = evictable_from <= now && !has_work_aside() ? last_call_ : time_point::max();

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
    return saver_ ? std::min(idle_deadline(), next_reminder()) : time_point::max();
  }
  if (is_stopping_ || !is_active_ || needs_reacquire_ || grain_->wants_to_leave() || move_ ||
      (is_checkpoint_due_ && !saver_->is_busy())) {
    return now;
  }
  return std::min({idle_deadline(), next_chore(),
                   grain_->commands().is_closable() ? queue_kept_until_ : time_point::max(),
                   grain_->is_exposed() ? poll_at_ : time_point::max()});
}

void activation::drop_grain() {
  grain_.reset();
  is_active_ = last_save_failed_ = false;
}

void activation::end(result<void> outcome) {
  has_ended_ = true;
  where_.inbox->seal();
  where_.inbox->bounce_waiting(
      from_here(outcome ? error{errc::unavailable, "it is moving"} : outcome.error()));
  // One that leaves for a reason of its own may have erased itself, and must not come back.
  const auto order = std::exchange(move_, nullptr);
  const bool is_moving = order && outcome && (order->has_begun || !grain_);
  drop_grain();
  publish_state();
  auto entry = entry_fate::gone;
  if (saver_ && !saver_->state().is_released()) {
    // A call or a hook that was cut off may have changed what no mark shows.
    const bool is_complete =
        saver_->policy() == saving::never || (outcome && saver_->history().is_complete());
    entry = is_complete ? entry_fate::to_remove : entry_fate::to_give_up;
    entry = is_complete && is_moving ? entry_fate::to_hand_over : entry;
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
