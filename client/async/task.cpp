#include <gpubridge/task.hpp>

#include "client/async/task_home.hpp"

namespace gpubridge {

namespace {

thread_local client::task_home* current_home = nullptr;

} // namespace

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
