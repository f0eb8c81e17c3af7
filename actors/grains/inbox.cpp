#include "actors/grains/inbox.hpp"

#include <algorithm>
#include <unordered_set>

namespace gpubridge::actors {

namespace {

/// More than a client's downloads and its kernels' text come to, so that only answers get there.
constexpr std::size_t max_unread_bytes = std::size_t{256} << 20U;

bool would_pile_up(const waiting_call& call) {
  return !call.message.is_one_way && call.caller->unsent_bytes() > max_unread_bytes;
}

} // namespace

std::optional<std::uint64_t> grain_inbox::admit(bool fence, call_source from) {
  const std::scoped_lock lock(mutex_);
  round_ += fence ? 1 : 0;
  return refuses(from) ? std::nullopt : std::optional(round_);
}

bool grain_inbox::end_round(std::uint64_t round) {
  const std::scoped_lock lock(mutex_);
  const bool is_present = round == round_;
  round_ += is_present ? 1 : 0;
  return is_present;
}

std::optional<messages::grain_answer> grain_inbox::offer(waiting_call call, call_source from) {
  std::unique_lock lock(mutex_);
  if (refuses(from) || call.message.ticket.round != round_) {
    round_ += call.message.ticket.round == round_ ? 1 : 0; // It may open again.
    return bounce({errc::unavailable, "its ticket has ended"});
  }
  if (calls_.size() >= limit_) {
    // A one-way call has nobody to tell, so its sender holds it back.
    round_ += call.message.is_one_way ? 1 : 0;
    return messages::grain_answer{
        {},
        error{errc::overloaded,
              "the grain is at the limit waiting_calls of " + std::to_string(limit_)},
        call.message.is_one_way};
  }
  const bool is_interleaved = call.method->is_interleaved;
  calls_.push_back(std::move(call));
  if (is_interleaved) {
    may_have_interleaved_ = true;
  }
  ++tally_;
  std::shared_ptr<taker> woken;
  for (; !woken && !idle_.empty(); idle_.pop_back()) {
    woken = idle_.back().lock();
  }
  lock.unlock();
  if (woken) {
    woken->wake();
  } else if (const auto busy = is_interleaved ? interleaver_.lock() : nullptr) {
    busy->on_interleaved_call();
  }
  return std::nullopt;
}

void grain_inbox::withdraw(std::uint64_t number) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(
      calls_, number, [](const waiting_call& call) { return call.message.number; });
  if (found != calls_.end()) {
    calls_.erase(found);
    --tally_;
  }
}

bool grain_inbox::is_empty() const {
  const std::scoped_lock lock(mutex_);
  return calls_.empty();
}

bool grain_inbox::poll(const std::shared_ptr<taker>& idle) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(idle_, [&](const auto& known) {
    return !known.owner_before(idle) && !idle.owner_before(known);
  });
  if (calls_.empty()) {
    idle_.push_back(idle);
  }
  return !calls_.empty();
}

std::list<waiting_call> grain_inbox::take() {
  std::list<waiting_call> taken;
  std::unique_lock lock(mutex_);
  if (!calls_.empty() && would_pile_up(calls_.front())) {
    const auto* const caller = calls_.front().caller;
    for (auto next = calls_.begin(); next != calls_.end();) {
      if (const auto each = next++; each->caller == caller) {
        taken.splice(taken.end(), calls_, each);
      }
    }
    tally_ -= taken.size();
    ++round_;
    lock.unlock();
    for (const auto& call : taken) {
      call.respond(bounce({errc::overloaded, "the caller has not read its earlier answers"}));
    }
    return {};
  }
  if (!calls_.empty()) {
    const auto* const method = calls_.front().method;
    const auto end =
        std::find_if(std::next(calls_.begin()), calls_.end(), [method](const waiting_call& call) {
          return !method->takes_span || call.method != method;
        });
    taken.splice(taken.end(), calls_, calls_.begin(), end);
    tally_ -= taken.size();
    calls_taken_ += taken.size();
  }
  return taken;
}

std::list<waiting_call> grain_inbox::take_interleaved() {
  std::list<waiting_call> taken;
  std::unordered_set<std::uint64_t> held_up;
  bool are_any_left = false;
  const std::scoped_lock lock(mutex_);
  for (auto next = calls_.begin(); next != calls_.end();) {
    const auto each = next++;
    if (each->method->is_interleaved && !held_up.contains(each->message.caller) &&
        !would_pile_up(*each)) {
      taken.splice(taken.end(), calls_, each);
    } else {
      held_up.insert(each->message.caller);
      are_any_left |= each->method->is_interleaved;
    }
  }
  may_have_interleaved_ = are_any_left;
  tally_ -= taken.size();
  calls_taken_ += taken.size();
  return taken;
}

std::uint64_t grain_inbox::calls_taken() const {
  const std::scoped_lock lock(mutex_);
  return calls_taken_;
}

void grain_inbox::seal() {
  const std::scoped_lock lock(mutex_);
  is_sealed_ = true;
}

bool grain_inbox::is_sealed() const {
  const std::scoped_lock lock(mutex_);
  return is_sealed_;
}

void grain_inbox::set_closed_to_outside(bool is_closed) {
  const std::scoped_lock lock(mutex_);
  is_closed_to_outside_ = is_closed;
}

void grain_inbox::bounce_waiting(const error& cause) {
  answer_waiting(bounce(cause));
}

void grain_inbox::end_tickets(const error& cause) {
  admit(true, call_source::outside);
  bounce_waiting(cause);
}

void grain_inbox::fail_waiting(const error& cause) {
  answer_waiting({{}, cause});
}

void grain_inbox::answer_waiting(const messages::grain_answer& answer) {
  std::unique_lock lock(mutex_);
  const auto waiting = std::exchange(calls_, {});
  tally_ -= waiting.size();
  round_ += answer.is_bounced && !waiting.empty() ? 1 : 0;
  lock.unlock();
  for (const auto& call : waiting) {
    call.respond(answer);
  }
}

} // namespace gpubridge::actors
