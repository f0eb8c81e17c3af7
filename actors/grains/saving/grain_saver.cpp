#include "actors/grains/saving/grain_saver.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "os/clock.hpp"
#include "os/log.hpp"

namespace gpubridge::actors {

grain_saver::grain_saver(setting given, const net::directory& store, state_files& files,
                         net::grain_listing acquired)
    : with_(given),
      state_(store, files, given.strand.name(), acquired.epoch, std::move(acquired.state),
             acquired.was_interrupted && given.policy != saving::never) {}

void grain_saver::note_change() {
  history().advance();
  if (unsaved_since_.load() == time_point::max()) {
    unsaved_since_ = os::now();
  }
}

void grain_saver::schedule(std::uint64_t size_bytes) {
  if (policy() <= saving::every_call) {
    schedule_under_any_policy(size_bytes);
  }
}

void grain_saver::schedule_under_any_policy(std::uint64_t size_bytes) {
  size_bytes_ = size_bytes;
  if (!std::exchange(is_scheduled_, true)) {
    with_.checkpoints.add(with_.grain.share(), size_bytes);
  }
}

void grain_saver::on_checkpoint_failed(const error& cause) {
  // A grain that is being ended has cut the save short itself, and will not try again.
  if (!state_.is_superseded() && !with_.strand.abandons_all_waits() &&
      with_.checkpoints.may_log_failure()) {
    os::log_error(fmt::format("cannot save {}, and will try again: {}", with_.strand.name(),
                              to_string(cause)));
  }
  with_.checkpoints.note_work(); // So that trying again keeps to its share of the time.
  schedule(size_bytes_);
}

future<void> grain_saver::save(grain_snapshot snapshot) {
  const auto done = std::make_shared<detail::future_state<void>>();
  submit(std::move(snapshot), done);
  return future<void>(done);
}

void grain_saver::save_in_background(grain_snapshot snapshot) {
  submit(std::move(snapshot), nullptr);
}

void grain_saver::submit(grain_snapshot snapshot, waiter done) {
  captured_ = snapshot.mark;
  auto next = std::make_unique<job>(job{std::move(snapshot), os::now()});
  if (next_job_) {
    next->snapshot.is_requested |= next_job_->snapshot.is_requested;
    next->waiters = std::move(next_job_->waiters);
    if (auto& taken = next_job_->snapshot.taken) {
      taken->on_ready([](const result<void>&) {}); // The later one comes after it on the queue.
    }
  }
  if (done) {
    next->waiters.push_back(std::move(done));
  }
  next_job_ = std::move(next);
  if (!std::exchange(is_busy_, true)) {
    const client::task_home::scope beside_the_turns(&with_.strand.background());
    write_jobs(with_.grain.share());
  }
}

/// A topic never waits for its publisher, and a call to it ends within the client's patience.
task<void> grain_saver::await_publications() {
  if (auto published = calls_ ? calls_->published.take() : std::nullopt) {
    unwrap(co_await *published);
  }
}

task<void> grain_saver::write(job& next) {
  if (!next.snapshot.releases_grain) { // A drain waits for the calls itself.
    unwrap(co_await await_publications());
  }
  unwrap(co_await state_.write(next.snapshot));
}

detail::detached grain_saver::write_jobs(std::shared_ptr<owner> alive) {
  while (const auto current = std::exchange(next_job_, nullptr)) {
    const auto outcome = co_await write(*current);
    finish(*current, outcome);
  }
  is_busy_ = false;
  // Any that are left have failed, as their changes could not be captured.
  release_answers(history().current(), {});
  for (const auto& each : std::exchange(resting_, {})) {
    each->settle({});
  }
  if (std::exchange(wakes_owner_, false)) {
    alive->wake();
  }
}

void grain_saver::finish(const job& done, const result<void>& outcome) {
  if (outcome) {
    unsaved_since_ = history().has_unsaved_change() ? done.taken_at : time_point::max();
  } else {
    ++with_.tally.failed_saves;
    wakes_owner_ = true; // Its queue may have failed, or it may be superseded.
    captured_ = next_job_ ? captured_ : messages::change_mark{};
    if (done.waiters.empty()) {
      on_checkpoint_failed(outcome.error());
    } else {
      schedule(size_bytes_);
    }
  }
  with_.tally.saves += state_.take_commit() ? 1 : 0;
  release_answers(done.snapshot.mark, outcome);
  for (const auto& each : done.waiters) {
    each->settle(outcome);
  }
}

future<void> grain_saver::rest() {
  return is_busy_
             ? future<void>(resting_.emplace_back(std::make_shared<detail::future_state<void>>()))
             : future<void>(result<void>());
}

task<void> grain_saver::erase() {
  unwrap(co_await rest());
  unwrap(co_await await_publications());
  unwrap(co_await state_.erase());
  unsaved_since_ = time_point::max();
}

void grain_saver::go_back() {
  history().go_back();
  captured_ = {};
  unsaved_since_ = time_point::max();
}

void grain_saver::answer(net::channel::reply_handler respond, messages::grain_answer reply) {
  held_answer next{history().current(), std::move(respond), std::move(reply)};
  if (policy() == saving::every_call && is_busy_ &&
      (history().has_unsaved_change() || !held_.empty())) {
    held_.push_back(std::move(next));
  } else {
    send(std::move(next));
  }
}

void grain_saver::release_answers(messages::change_mark up_to, const result<void>& outcome) {
  const auto end =
      std::ranges::find_if(held_, [up_to](const held_answer& each) { return each.mark > up_to; });
  for (auto next = held_.begin(); next != end; ++next) {
    if (!outcome && !next->reply.failure && !history().is_saved(next->mark)) {
      const auto& cause = outcome.error();
      next->reply.value = {};
      next->reply.failure = error{cause.code, "cannot save the grain: " + cause.message,
                                  with_.strand.name(), outcome::unknown};
      ++with_.tally.failed_calls;
    }
    send(std::move(*next));
  }
  held_.erase(held_.begin(), end);
  if (held_.empty()) {
    held_.shrink_to_fit();
  }
}

void grain_saver::send(held_answer next) {
  const bool is_saved = history().is_saved(next.mark);
  next.reply.mark = is_saved ? messages::change_mark{} : next.mark;
  // Only a store that has had this activation can tell what became of an unsaved change.
  next.reply.saved_at =
      std::max({next.reply.saved_at, state_.changed_at(), is_saved ? 0 : state_.epoch()});
  next.respond(std::move(next.reply));
}

} // namespace gpubridge::actors
