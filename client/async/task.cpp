#include <gpubridge/task.hpp>

#include "client/async/task_home.hpp"
#include "cluster/runtime/timers.hpp"

namespace gpubridge {

namespace {

thread_local client::task_home* current_home = nullptr;

class sleep_state final : public detail::future_state<void> {};

} // namespace

future<void> sleep(std::chrono::milliseconds span) {
  const auto over = std::make_shared<sleep_state>();
  const auto timer = net::start_timer(net::bounded(span), [over] { over->settle({}); });
  over->when_abandoned([timer](const error&) { net::cancel_timer(timer); });
  return future<void>(over);
}

void client::cancel_if_sleep(detail::future_core& awaited) {
  if (dynamic_cast<sleep_state*>(&awaited) != nullptr) {
    awaited.cancel();
  }
}

client::task_home* client::task_home::current() {
  return current_home;
}

detail::start_scope::start_scope() : outer_(current_home) {
  current_home = outer_ != nullptr ? &outer_->for_started_tasks() : nullptr;
}

detail::start_scope::~start_scope() {
  current_home = outer_;
}

client::task_home::scope::scope(task_home* home) : outer_(std::exchange(current_home, home)) {}

client::task_home::scope::~scope() {
  current_home = outer_;
}

error detail::caught_error() {
  try {
    throw;
  } catch (const bad_result& thrown) {
    return thrown.cause();
  } catch (...) {
    return thrown_error();
  }
}

void detail::resume_when_settled(std::shared_ptr<future_core> awaited,
                                 std::coroutine_handle<> sleeper) {
  if (current_home != nullptr) {
    current_home->resume_after(std::move(awaited), sleeper);
    return;
  }
  awaited->when_settled([sleeper] {
    // A grain's code may be what settled it.
    const client::task_home::scope nowhere(nullptr);
    sleeper.resume();
  });
}

} // namespace gpubridge
