#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/async/promise.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge::client {

/// A promise that is kept through futures that start as others end. Their cancel and their deadline
/// are its own. Copies share it, and any thread may use it.
template <class T>
class relay {
public:
  relay() {
    done_.when_abandoned([legs = legs_](const error& cause) { legs->abandon(cause); });
  }

  /// Gives `next` the outcome of `leg`, unless the whole has been abandoned.
  template <class U, class Next>
  void await(future<U> leg, Next next) const {
    legs_->add(handle_access::core(leg));
    handle_access::anchored(std::move(leg), nullptr)
        .within(std::chrono::milliseconds::max())
        .on_ready([legs = legs_, next = std::move(next)](result<U> outcome) mutable {
          if (!legs->is_abandoned()) {
            next(std::move(outcome));
          }
        });
  }

  void operator()(result<T> outcome) const { done_(std::move(outcome)); }
  future<T> get_future(std::chrono::milliseconds timeout) const {
    return done_.get_future(timeout);
  }

private:
  class leg_list {
  public:
    void add(std::weak_ptr<detail::future_core> leg) {
      std::unique_lock lock(mutex_);
      std::erase_if(running_, [](const auto& earlier) { return earlier.expired(); });
      running_.push_back(std::move(leg));
      const auto cause = cause_;
      lock.unlock();
      if (cause) {
        abandon(*cause);
      }
    }

    void abandon(const error& cause) {
      std::unique_lock lock(mutex_);
      cause_ = cause;
      const auto running = std::exchange(running_, {});
      lock.unlock();
      for (const auto& leg : running) {
        if (const auto alive = leg.lock()) {
          alive->abandon(cause);
        }
      }
    }

    bool is_abandoned() {
      const std::scoped_lock lock(mutex_);
      return cause_.has_value();
    }

  private:
    std::mutex mutex_;
    std::vector<std::weak_ptr<detail::future_core>> running_;
    std::optional<error> cause_;
  };

  promise<T> done_;
  std::shared_ptr<leg_list> legs_ = std::make_shared<leg_list>();
};

/// The future that `next(value)` gives, once `first` has its value.
template <class T, class Next>
auto followed_by(future<T> first, std::chrono::milliseconds timeout, Next next) {
  const relay<typename std::invoke_result_t<Next&, T>::value_type> whole;
  whole.await(std::move(first), [whole, next = std::move(next)](result<T> outcome) mutable {
    if (outcome) {
      whole.await(next(std::move(*outcome)), whole);
    } else {
      whole(fail(std::move(outcome.error())));
    }
  });
  return whole.get_future(timeout);
}

} // namespace gpubridge::client
