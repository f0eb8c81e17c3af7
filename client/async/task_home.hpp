#pragma once

#include <coroutine>
#include <memory>

#include <gpubridge/detail/future_state.hpp>

namespace gpubridge::client {

/// Where the tasks that a thread starts resume, while a `scope` of it lasts.
class task_home {
public:
  class scope {
  public:
    /// Null for wherever their futures are settled.
    explicit scope(task_home* home);
    scope(const scope&) = delete;
    scope& operator=(const scope&) = delete;
    ~scope();

  private:
    task_home* outer_;
  };

  task_home() = default;
  task_home(const task_home&) = delete;
  task_home& operator=(const task_home&) = delete;
  virtual ~task_home() = default;

  /// That of this thread, or null.
  static task_home* current();

  /// Where the tasks go that one of its own gives to `start`.
  virtual task_home& for_started_tasks() { return *this; }
  /// Its tasks run while another of their grain waits, and so may change nothing.
  virtual bool only_reads() const { return false; }

  virtual void resume_after(std::shared_ptr<detail::future_core> awaited,
                            std::coroutine_handle<> sleeper) = 0;
};

/// Ends the timer of a future that `sleep` gave, and does nothing to any other.
void cancel_if_sleep(detail::future_core& awaited);

} // namespace gpubridge::client
