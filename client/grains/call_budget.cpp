#include "client/grains/call_budget.hpp"

#include <cassert>

#include <fmt/core.h>

#include "client/async/admission.hpp"

namespace gpubridge::client {

namespace {

bool reaches(traffic amount, traffic bound) {
  return amount.steps >= bound.steps || amount.bytes >= bound.bytes;
}

} // namespace

result<void> call_budget::take(std::uint64_t size_bytes, std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  const auto verdict = reaches(taken_, full_)
                           ? await_admission(
                                 room_made_, lock, patience, [this] { return has_room(); },
                                 reaches(taken_, overfull_))
                           : admission::granted;
  if (verdict == admission::timed_out) {
    return fail(errc::timed_out,
                fmt::format("there was no room for the call for {} ms", patience.count()));
  }
  if (verdict == admission::refused) {
    return fail(
        errc::overloaded,
        fmt::format(
            "the caller is over its limit of {} unanswered calls or {} bytes; wait for credit()",
            overfull_.steps, overfull_.bytes));
  }
  ++taken_.steps;
  taken_.bytes += size_bytes;
  return {};
}

void call_budget::give_back(std::uint64_t size_bytes) {
  std::unique_lock lock(mutex_);
  const bool had_room = has_room();
  assert(taken_.steps > 0 && taken_.bytes >= size_bytes);
  --taken_.steps;
  taken_.bytes -= size_bytes;
  if (had_room || !has_room()) {
    return;
  }
  const auto waiting = std::exchange(waiters_, {});
  lock.unlock();
  room_made_.notify_all();
  for (const auto& ready : waiting) {
    ready({});
  }
}

bool call_budget::await_room(const waiter& ready) {
  const std::scoped_lock lock(mutex_);
  if (has_room()) {
    return false;
  }
  waiters_.push_back(ready);
  return true;
}

bool call_budget::has_room() const {
  return !reaches({2 * taken_.steps, 2 * taken_.bytes}, full_);
}

} // namespace gpubridge::client
