#pragma once

#include <chrono>
#include <memory>

#include <gpubridge/future.hpp>

namespace gpubridge::client {

/// The producer's end of a future. Copies share it, and only the first outcome counts.
template <class T>
class promise {
public:
  void operator()(result<T> outcome) const { state_->settle(std::move(outcome)); }

  /// False if it comes too late.
  bool try_settle(result<T> outcome) const { return state_->settle(std::move(outcome)); }
  bool is_settled() const { return state_->is_settled(); }
  bool settles(const detail::future_core& other) const { return state_.get() == &other; }

  /// `release` runs if the future is cancelled or expires first.
  void when_abandoned(std::function<void(const error&)> release) const {
    state_->when_abandoned(std::move(release));
  }

  /// Lets the search for call cycles follow this future.
  void depend_on(std::weak_ptr<detail::producer> maker, std::uint64_t work) const {
    state_->depend_on(std::move(maker), work);
  }

  /// Called once, and last: it starts the deadline.
  future<T> get_future(std::chrono::milliseconds timeout) const {
    return future<T>(state_).within(timeout);
  }

private:
  std::shared_ptr<detail::future_state<T>> state_ = std::make_shared<detail::future_state<T>>();
};

} // namespace gpubridge::client
