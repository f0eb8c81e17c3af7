#include "actors/grains/commands/grain_queue.hpp"

#include "actors/grains/commands/command_review.hpp"
#include "client/hosting/hosting.hpp"
#include "client/hosting/queue_trouble.hpp"

namespace gpubridge::actors {

namespace {

namespace hosting = client::hosting;
using hosting::health_of;
using hosting::queue_health;

} // namespace

gpubridge::queue grain_queue::get() {
  drop_if_seen_to_fail();
  if (!queue_) {
    review_ = review_ ? review_ : std::make_shared<command_review>(home_device_);
    hosting::observe(queue_.emplace(home_device_.handle.queue()), review_);
    hosting::watch_work(*queue_, home_device_.time->watcher_for(meter_));
  }
  return *queue_;
}

void grain_queue::drop_if_seen_to_fail() {
  if (!queue_ || !hosting::is_in_trouble(*queue_) ||
      health_of(*queue_) != queue_health::failed_in_sight) {
    return;
  }
  // The device has found one of the grain's buffers overrun, which no new queue mends.
  if (const auto outcome = passed().get();
      !outcome && (outcome.error().code == errc::corrupt ||
                   (is_shared_ && outcome.error().work != outcome::not_run))) {
    spoil(outcome.error());
  } else if (!outcome && outcome.error().work == outcome::not_run) {
    note_refusal(outcome.error());
  }
  review_->on_failed();
  queue_.reset();
  has_seen_failure_ = true;
}

bool grain_queue::is_idle() const {
  return !queue_ || health_of(*queue_) == queue_health::idle;
}

bool grain_queue::is_closable() const {
  return queue_ && hosting::is_only_handle(*queue_);
}

std::uint64_t grain_queue::launches() const {
  return earlier_launches_ + (review_ ? review_->launches() : 0);
}

bool grain_queue::has_unchecked_commands() const {
  return review_ && review_->is_pending();
}

task<void> grain_queue::check_commands() {
  const auto review = review_;
  const auto has_alarm = co_await review->finish();
  if (!has_alarm.value_or(true)) {
    co_return;
  }
  drop_if_seen_to_fail();
  if (!queue_) {
    co_return;
  }
  const auto checked = *queue_;
  const auto outcome = co_await passed();
  if (outcome) {
    review->on_passed();
  } else if (outcome.error().work == outcome::not_run) {
    // All that ran has succeeded, and only this turn's commands were dropped.
    hosting::bring_failure_into_sight(checked);
  }
  unwrap(outcome);
}

bool grain_queue::take_seen_failure() {
  drop_if_seen_to_fail();
  return std::exchange(has_seen_failure_, false);
}

void grain_queue::begin_turn() {
  refusal_.reset();
  if (review_) {
    review_->log().clear();
  }
}

turn_log* grain_queue::log() const {
  return review_ ? &review_->log() : nullptr;
}

void grain_queue::note_refusal(const error& cause) {
  refusal_ = refusal_ ? std::move(refusal_) : std::make_unique<error>(cause);
}

future<void> grain_queue::passed() {
  return hosting::passed(*queue_);
}

bool grain_queue::has_failed_unseen() const {
  return queue_ && health_of(*queue_) == queue_health::failed_unseen;
}

bool grain_queue::needs_tending() const {
  return spoilt_by_ || has_seen_failure_ || (queue_ && hosting::is_in_trouble(*queue_));
}

task<void> grain_queue::tend() {
  take_seen_failure();
  if (spoilt_by_) {
    throw bad_result(*spoilt_by_);
  }
  if (queue_) { // A failure that the grain has not seen comes out here.
    auto room = queue_->credit();
    unwrap(co_await room);
  }
}

task<void> grain_queue::flush() {
  if (queue_) {
    auto flushed = queue_->flush();
    unwrap(co_await flushed);
  }
}

void grain_queue::close_if_idle() {
  if (is_closable() && !has_unchecked_commands() && health_of(*queue_) == queue_health::idle) {
    earlier_launches_ = launches();
    review_.reset();
    queue_.reset();
  }
}

void grain_queue::spoil(const error& cause) {
  spoilt_by_ = spoilt_by_ ? std::move(spoilt_by_) : std::make_unique<error>(cause);
}

} // namespace gpubridge::actors
