#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include <gpubridge/detail/fork_count.hpp>
#include <gpubridge/error.hpp>

namespace gpubridge::detail {

/// Keeps a cluster's connections, and an embedded node, running. Only the handles that a user
/// holds have one, so that pending work never keeps a forgotten cluster alive.
using anchor = std::shared_ptr<const void>;

/// Defined by <gpubridge/caf/then.hpp>.
template <class Actor>
struct actor_continuation;

/// Defined by <gpubridge/task.hpp>.
template <class T>
struct future_awaiter;

/// Inside a `catch`: `errc::threw`, with the exception's message.
error thrown_error();

class future_core;

/// What settles futures, where that wants to be found from them.
class producer {
public:
  producer() = default;
  producer(const producer&) = delete;
  producer& operator=(const producer&) = delete;
  virtual ~producer() = default;
};

/// A future that is still waiting for its producer.
struct dependency {
  std::shared_ptr<future_core> waiting;
  std::shared_ptr<producer> on;
  /// The producer's own number for the work; 0 if it is no one piece of work.
  std::uint64_t work = 0;
};

/// What a future and its producer share, apart from the value. Safe to use from any thread.
class future_core : public std::enable_shared_from_this<future_core> {
public:
  future_core() = default;
  future_core(const future_core&) = delete;
  future_core& operator=(const future_core&) = delete;
  virtual ~future_core();

  bool is_settled() const;
  result<void> wait();
  void when_settled(std::function<void()> continuation);
  void expire_after(std::chrono::milliseconds timeout);
  void cancel();
  /// Like `cancel`, with another cause.
  void abandon(const error& cause);

  /// `release` runs if the future is cancelled or expires before it is settled.
  void when_abandoned(std::function<void(const error&)> release);
  /// Makes this future's cancel and deadline those of the futures that it is made from.
  void forward_to(std::vector<std::weak_ptr<future_core>> sources);

  void depend_on(std::weak_ptr<producer> maker, std::uint64_t work);
  /// Adds those among this future and its sources, until `found` has `limit`.
  void find_dependencies(std::vector<dependency>& found, std::size_t limit);

protected:
  /// True for one caller only, who stores the value and then calls `publish`.
  bool decide();
  void publish(std::optional<error> failure);
  /// The failure, if any; a second taking fails too.
  std::optional<error> take_failure();

private:
  /// In a forked child it has failed, and its lock may be held for good.
  bool is_inherited() const { return fork_count_ != fork_count; }

  const std::uint32_t fork_count_ = fork_count;
  mutable std::mutex mutex_;
  std::condition_variable settled_signal_;
  bool is_decided_ = false;
  bool settled_ = false;
  bool taken_ = false;
  std::optional<error> failure_;
  std::uint64_t timer_ = 0;
  std::vector<std::function<void()>> continuations_;
  std::function<void(const error&)> release_;
  std::vector<std::weak_ptr<future_core>> sources_;
  std::weak_ptr<producer> producer_;
  std::uint64_t work_ = 0;
};

template <class T>
class future_state : public future_core {
public:
  /// Only the first outcome counts, and gives true.
  bool settle(result<T> outcome) {
    if (!decide()) {
      return false;
    }
    if (outcome) {
      value_.emplace(std::move(outcome));
      publish(std::nullopt);
    } else {
      publish(std::move(outcome.error()));
    }
    return true;
  }

  result<T> take() {
    if (auto failure = take_failure()) {
      return fail(std::move(*failure));
    }
    return std::move(*value_);
  }

private:
  std::optional<result<T>> value_;
};

template <class T>
using joined_value = std::conditional_t<std::is_void_v<T>, void, std::vector<T>>;

/// The state behind `when_all`.
template <class T>
class join_state : public future_state<joined_value<T>> {
public:
  explicit join_state(std::size_t count) : parts_(count), missing_(count) {
    if (count == 0) {
      finish();
    }
  }

  void settle_part(std::size_t index, result<T> outcome) {
    if (!outcome) {
      this->settle(fail(std::move(outcome.error())));
      return;
    }
    parts_[index].emplace(std::move(outcome));
    if (--missing_ == 0) {
      finish();
    }
  }

private:
  void finish() {
    result<joined_value<T>> all;
    if constexpr (!std::is_void_v<T>) {
      for (auto& part : parts_) {
        all->push_back(std::move(**part));
      }
    }
    this->settle(std::move(all));
  }

  std::vector<std::optional<result<T>>> parts_;
  std::atomic<std::size_t> missing_;
};

template <class T>
result<T> flatten(result<T> outcome) {
  return outcome;
}

template <class T>
result<T> flatten(result<result<T>> outcome) {
  return outcome ? std::move(*outcome) : result<T>(fail(std::move(outcome.error())));
}

template <class Convert, class T>
auto apply_to_value(Convert& convert, result<T> outcome) {
  try {
    return flatten(std::move(outcome).map(convert));
  } catch (...) {
    return decltype(flatten(std::move(outcome).map(convert)))(fail(thrown_error()));
  }
}

} // namespace gpubridge::detail
