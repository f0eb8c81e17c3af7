#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <gpubridge/future.hpp>

namespace gpubridge {

/// A result that the application gives, to any number of futures. Copies name the same promise.
/// If the last one goes before `set`, the futures fail with `errc::cancelled`.
template <class T = void>
class promise {
public:
  /// Gives each future a copy, now and later. Only the first outcome counts, and gives true.
  bool set(const result<T>& outcome) const { return state_->settle(outcome); }

  /// The same for a promise of nothing.
  bool set() const
    requires std::is_void_v<T>
  {
    return set(result<void>());
  }

  bool is_set() const {
    const std::scoped_lock lock(state_->mutex);
    return state_->outcome.has_value();
  }

  /// A new future, whose deadline is in ten minutes unless `within` sets another. Cancelling it
  /// ends only that wait.
  future<T> get_future() const {
    auto waiter = std::make_shared<detail::future_state<T>>();
    state_->add(waiter);
    return future<T>(std::move(waiter)).within(std::chrono::minutes(10));
  }

private:
  struct state {
    using waiter = std::shared_ptr<detail::future_state<T>>;

    state() = default;
    state(const state&) = delete;
    state& operator=(const state&) = delete;

    ~state() {
      for (const auto& each : waiters) {
        each->settle(fail(errc::cancelled, "the promise has gone without being set"));
      }
    }

    bool settle(const result<T>& given) {
      std::unique_lock lock(mutex);
      if (outcome) {
        return false;
      }
      outcome.emplace(given);
      const auto waiting = std::exchange(waiters, {});
      lock.unlock(); // A waiter may end the promise.
      for (const auto& each : waiting) {
        each->settle(given);
      }
      return true;
    }

    void add(const waiter& next) {
      const std::scoped_lock lock(mutex);
      if (outcome) {
        next->settle(*outcome);
        return;
      }
      if (waiters.size() >= prune_at) { // Those that have timed out.
        std::erase_if(waiters, [](const waiter& each) { return each->is_settled(); });
        prune_at = (2 * waiters.size()) + 8;
      }
      waiters.push_back(next);
    }

    std::mutex mutex;
    std::optional<result<T>> outcome;
    std::vector<waiter> waiters;
    std::size_t prune_at = 8;
  };

  std::shared_ptr<state> state_ = std::make_shared<state>();
};

} // namespace gpubridge
