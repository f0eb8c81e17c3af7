// The calls that run beside an activation's turns.
//
// Each has a `grain_strand` of its own on the activation's mailbox. So it never runs at the same
// moment as other code of the grain, no turn waits for it, and the search for cycles sees it as a
// waiter of its own. The grain's object is dropped only once all have ended.

#include <algorithm>

#include <fmt/core.h>

#include "actors/grains/activation.hpp"
#include "os/clock.hpp"

namespace gpubridge::actors {

void activation::on_interleaved_call() {
  if (!is_about_to_interleave_.exchange(true)) {
    strand_->post([self = shared_from_this()] {
      self->is_about_to_interleave_ = false;
      self->start_interleaved_calls();
    });
  }
}

void activation::start_interleaved_calls() {
  if (!is_active_ || setback_ || !may_run() || reason_to_end()) {
    return; // They wait for their turn, or for the start of the next.
  }
  auto calls = where_.inbox->take_interleaved();
  while (!calls.empty()) {
    std::list<waiting_call> first;
    first.splice(first.end(), calls, calls.begin());
    start_interleaved(std::move(first));
  }
}

void activation::start_interleaved(std::list<waiting_call> calls) {
  if (interleaved_.size() >= node_.limits.waiting_calls) {
    auto invocations = invocations_of(calls);
    answer(calls, invocations,
           fail(errc::overloaded,
                fmt::format("the grain runs as many interleaved calls as the limit waiting_calls "
                            "of {} allows",
                            node_.limits.waiting_calls)));
    return;
  }
  const auto home = strand_->branch();
  const client::task_home::scope beside_the_turns(home.get());
  run_interleaved(shared_from_this(),
                  interleaved_.insert(interleaved_.end(), {home, std::move(calls)}));
}

detail::detached activation::run_interleaved(std::shared_ptr<activation> self,
                                             std::list<interleaved_call>::iterator call) {
  auto invocations = self->invocations_of(call->calls);
  const auto whole =
      co_await self->grain_->run_interleaved(*call->calls.front().method, invocations);
  co_await call->home->others();
  if (self->is_amid_change_) {
    self->grain_->note_unfinished_change();
  }
  self->last_call_ = os::now();
  self->answer(call->calls, invocations, whole.map_error([](error cause) {
    cause.work = outcome::unknown;
    return cause;
  }));
  self->interleaved_.erase(call);
  if (!self->interleaved_.empty()) {
    co_return;
  }
  if (const auto turn = std::exchange(self->awaits_interleaved_, nullptr)) {
    self->strand_->post([turn] { turn.resume(); });
  } else if (!self->is_working_) {
    self->wake();
  }
}

void activation::abandon_interleaved(const error& cause) const {
  for (const auto& call : interleaved_) {
    call.home->abandon_all_waits({cause.code, cause.message, cause.origin, outcome::unknown});
  }
}

task<void> activation::end_interleaved(error cause, std::chrono::milliseconds grace) {
  // Unlike a wait for a future, nothing cuts this one short.
  struct all_ended : std::suspend_always {
    void await_suspend(std::coroutine_handle<> turn) const { *sleeper = turn; }
    std::coroutine_handle<>* sleeper;
  };
  if (interleaved_.empty()) {
    co_return;
  }
  const bool was_active = std::exchange(is_active_, false);
  const auto timer = net::start_timer(grace, [self = shared_from_this(), cause] {
    self->strand_->post([self, cause] {
      if (self->awaits_interleaved_) {
        self->abandon_interleaved(cause);
      }
    });
  });
  const all_ended ending{{}, &awaits_interleaved_};
  co_await ending;
  net::cancel_timer(timer);
  is_active_ = was_active;
}

grain_strand* activation::home_of_interleaved(std::uint64_t number) const {
  const auto found = std::ranges::find_if(interleaved_, [number](const interleaved_call& each) {
    return std::ranges::any_of(
        each.calls, [number](const waiting_call& call) { return call.message.number == number; });
  });
  return found != interleaved_.end() ? found->home.get() : nullptr;
}

} // namespace gpubridge::actors
