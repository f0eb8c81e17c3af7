#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "os/ids.hpp"

namespace gpubridge::net {

/// A CAF actor seen without CAF's headers: it runs what is posted to it one task at a time, in
/// the order of each sender. Tasks must not block.
class mailbox {
public:
  mailbox() = default;
  mailbox(const mailbox&) = delete;
  mailbox& operator=(const mailbox&) = delete;
  virtual ~mailbox() = default;

  /// From any thread, at any time; after `close` the task is dropped.
  virtual void post(std::function<void()> task) = 0;

  /// Like `post`, but a mailbox that can do so runs the task on this thread if the actor is idle.
  /// The caller holds no lock.
  virtual void run_if_idle(std::function<void()> task) { post(std::move(task)); }

  /// Runs the tasks posted so far, then ends the actor. It waits for that, so it is not called
  /// from an actor.
  virtual void close() = 0;
};

/// What makes actors.
class spawner {
public:
  virtual ~spawner() = default;

  virtual std::shared_ptr<mailbox> spawn() = 0;
};

/// Ends one caller's interest in a request. Harmless once that has been answered.
using canceller = std::function<void()>;

/// Names a request to an actor. No two in a process are the same.
using job_id = std::uint64_t;

/// The address of an actor whose behaviour is the plain class `State`, and whose messages are
/// calls of that class's methods. It stays safe to use after the actor has ended.
template <class State>
class actor_ref {
public:
  actor_ref(std::shared_ptr<mailbox> inbox, State* state)
      : inbox_(std::move(inbox)), state_(state) {}

  /// Has the actor call `method(state, arguments...)`.
  template <class Method, class... Arguments>
  void tell(Method method, Arguments... arguments) const {
    inbox_->post(task_for(std::move(method), std::move(arguments)...));
  }

  /// The same through `mailbox::run_if_idle`.
  template <class Method, class... Arguments>
  void tell_promptly(Method method, Arguments... arguments) const {
    inbox_->run_if_idle(task_for(std::move(method), std::move(arguments)...));
  }

  /// A callback for any thread, which tells the actor `method(bound..., its own arguments...)`.
  template <class Method, class... Bound>
  auto callback(Method method, Bound... bound) const {
    return [self = *this, method = std::move(method), ... bound = std::move(bound)](auto... late) {
      self.tell(method, bound..., std::move(late)...);
    };
  }

  /// Tells the actor `admit(id, arguments...)` with a new id. The result tells it `cancel(id)`.
  template <class... Arguments>
  canceller submit(Arguments... arguments) const {
    const job_id id = os::next_id();
    tell(&State::admit, id, std::move(arguments)...);
    return callback(&State::cancel, id);
  }

private:
  template <class Method, class... Arguments>
  auto task_for(Method method, Arguments... arguments) const {
    return [state = state_, method = std::move(method),
            ... arguments = std::move(arguments)]() mutable {
      std::invoke(method, *state, std::move(arguments)...);
    };
  }

  std::shared_ptr<mailbox> inbox_;
  State* state_;
};

/// Owns an actor and its state, whose constructor gets the actor's own address first. The
/// constructor must not send to that address.
template <class State>
class actor {
public:
  template <class... Arguments>
  explicit actor(std::shared_ptr<mailbox> inbox, Arguments&&... arguments)
      : inbox_(std::move(inbox)), state_(ref(), std::forward<Arguments>(arguments)...) {}

  actor(const actor&) = delete;
  actor& operator=(const actor&) = delete;
  ~actor() { inbox_->close(); }

  actor_ref<State> ref() { return {inbox_, &state_}; }

private:
  std::shared_ptr<mailbox> inbox_;
  State state_;
};

} // namespace gpubridge::net
