#pragma once

#include <atomic>
#include <chrono>
#include <coroutine>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <gpubridge/future.hpp>

namespace gpubridge {

namespace client {
class task_home;
}

namespace detail {

/// Inside a `catch`.
error caught_error();

/// Resumes within the grain that this thread is running, if any.
void resume_when_settled(std::shared_ptr<future_core> awaited, std::coroutine_handle<> sleeper);

/// While it lasts, a task that begins on this thread belongs to the present turn of the grain that
/// the thread is running, if any.
class start_scope {
public:
  start_scope();
  start_scope(const start_scope&) = delete;
  start_scope& operator=(const start_scope&) = delete;
  ~start_scope();

private:
  client::task_home* outer_;
};

/// A base for promise types, whose frames are then reused.
struct pooled_frame {
  static void* operator new(std::size_t size_bytes);
  static void operator delete(void* frame, std::size_t size_bytes);
};

template <class T>
struct task_outcome {
  void return_value(result<T> value) { outcome.emplace(std::move(value)); }

  std::optional<result<T>> outcome;
};

template <>
struct task_outcome<void> {
  void return_void() { outcome.emplace(); }

  std::optional<result<void>> outcome;
};

template <class T>
struct future_awaiter {
  bool await_ready() const { return awaited.is_ready(); }
  void await_suspend(std::coroutine_handle<> sleeper) const {
    resume_when_settled(awaited.state_, sleeper);
  }
  [[nodiscard]] result<T> await_resume() const { return awaited.state_->take(); }

  future<T>& awaited;
};

/// A coroutine that starts at once and frees itself.
struct detached {
  struct promise_type : pooled_frame {
    detached get_return_object() const { return {}; }
    std::suspend_never initial_suspend() const noexcept { return {}; }
    std::suspend_never final_suspend() const noexcept { return {}; }
    void return_void() const {}
    [[noreturn]] void unhandled_exception() const { std::terminate(); }
  };
};

} // namespace detail

/// A coroutine that may `co_await` futures and other tasks, each of which gives a `result`. It runs
/// once, when it is awaited or given to `start`, and fails by throwing, as `unwrap` does, or unless
/// `T` is void by `co_return fail(...)`. In a grain it resumes in that grain; elsewhere on a thread
/// of the runtime, so it must not block.
template <class T>
class [[nodiscard]] task {
public:
  struct promise_type : detail::task_outcome<T>, detail::pooled_frame {
    struct final_awaiter : std::suspend_always {
      std::coroutine_handle<>
      await_suspend(std::coroutine_handle<promise_type> ended) const noexcept {
        auto& promise = ended.promise();
        return promise.met.exchange(true) ? promise.waiter : std::noop_coroutine();
      }
    };

    task get_return_object() {
      return task(std::coroutine_handle<promise_type>::from_promise(*this));
    }
    std::suspend_always initial_suspend() const noexcept { return {}; }
    final_awaiter final_suspend() const noexcept { return {}; }
    void unhandled_exception() { this->outcome.emplace(fail(detail::caught_error())); }

    std::coroutine_handle<> waiter;
    /// Of the task's end and its waiter's suspension, the second to come goes on. Always resuming
    /// the waiter would grow the stack in a loop, since g++ makes no tail calls at -O0.
    std::atomic<bool> met = false;
  };

  struct awaiter {
    bool await_ready() const { return false; }
    bool await_suspend(std::coroutine_handle<> sleeper) const {
      auto& promise = frame.promise();
      promise.waiter = sleeper;
      frame.resume();
      return !promise.met.exchange(true);
    }
    [[nodiscard]] result<T> await_resume() const { return std::move(*frame.promise().outcome); }

    std::coroutine_handle<promise_type> frame;
  };

  task(task&& other) noexcept : frame_(std::exchange(other.frame_, nullptr)) {}
  task& operator=(task&&) = delete;

  ~task() {
    if (frame_) {
      frame_.destroy();
    }
  }

  awaiter operator co_await() && { return {frame_}; }

private:
  explicit task(std::coroutine_handle<promise_type> frame) : frame_(frame) {}

  std::coroutine_handle<promise_type> frame_;
};

template <class T>
detail::future_awaiter<T> operator co_await(future<T>& awaited) {
  return {awaited};
}

template <class T>
detail::future_awaiter<T> operator co_await(future<T>&& awaited) {
  return {awaited};
}

namespace detail {

template <class T>
detached run_to_end(task<T> work, std::shared_ptr<future_state<T>> state) {
  auto outcome = co_await std::move(work);
  state->settle(std::move(outcome));
}

} // namespace detail

/// Runs `work` on this thread until it first waits. Its deadlines are those of the futures that it
/// awaits, and cancelling ends only the wait. A grain's next call waits for the tasks it started.
template <class T>
future<T> start(task<T> work) {
  auto state = std::make_shared<detail::future_state<T>>();
  const detail::start_scope in_this_turn;
  detail::run_to_end(std::move(work), state);
  return future<T>(std::move(state));
}

/// Ready after `span`, which is virtual time in a simulated cluster. It holds no thread.
future<void> sleep(std::chrono::milliseconds span);

} // namespace gpubridge
