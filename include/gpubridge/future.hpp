#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include <gpubridge/detail/future_state.hpp>
#include <gpubridge/error.hpp>

namespace gpubridge {

namespace client {
struct handle_access;
}

/// A result that is on its way. Every future has a deadline, so none hangs, whatever dies.
/// Dropping one does not cancel its work; a failure that nobody took is logged.
///
/// The result is taken once, by `get`, `co_await`, `then`, `on_ready` or `transform`; taking a
/// value again gives `errc::invalid_argument`. Any thread may `cancel` while another waits. A
/// future that has been moved from can only be assigned to or destroyed.
template <class T>
class [[nodiscard]] future {
public:
  using value_type = T;

  explicit future(std::shared_ptr<detail::future_state<T>> state, detail::anchor keep = {})
      : state_(std::move(state)), anchor_(std::move(keep)) {}

  /// A future that is ready from the start.
  explicit future(result<T> outcome) : state_(std::make_shared<detail::future_state<T>>()) {
    state_->settle(std::move(outcome));
  }

  future(future&&) noexcept = default;
  future& operator=(future&&) noexcept = default;
  ~future() = default;

  /// Whether `get` would return without waiting.
  bool is_ready() const { return state_->is_settled(); }

  /// Waits for the result. A thread that runs actors gets `errc::would_block` instead of a wait.
  result<T> get() {
    if (auto waited = state_->wait(); !waited) {
      return fail(std::move(waited.error()));
    }
    return state_->take();
  }

  /// Runs `handler(result<T>)` inside the CAF actor `self`, or never if that has ended by then.
  /// Needs <gpubridge/caf/then.hpp>.
  template <class Actor, class Handler>
  void then(Actor* self, Handler handler) {
    on_ready(detail::actor_continuation<Actor>::template wrap<T>(self, std::move(handler)));
  }

  /// Runs `handler` at once, or later on a thread of the runtime, where it must not block. The
  /// cluster stays connected until then. What it throws is logged.
  void on_ready(std::function<void(result<T>)> handler) {
    pass_to([handler = std::move(handler), keep = anchor_](result<T> outcome) {
      handler(std::move(outcome));
    });
  }

  /// A future of `convert(value)`, which may return a `result` and must not block. A failure
  /// passes through, and a throw gives `errc::threw`. Cancelling the new future cancels this one.
  template <class Convert>
  auto transform(Convert convert) && {
    using converted = decltype(detail::apply_to_value(convert, std::declval<result<T>>()));
    using value = typename converted::value_type;
    auto next = std::make_shared<detail::future_state<value>>();
    next->forward_to({state_});
    pass_to([next, convert = std::move(convert)](result<T> outcome) mutable {
      next->settle(detail::apply_to_value(convert, std::move(outcome)));
    });
    return future<value>(std::move(next), std::move(anchor_));
  }

  /// Sets the deadline to `timeout` from now. When it passes, the future is cancelled with
  /// `errc::timed_out`.
  future within(std::chrono::milliseconds timeout) && {
    state_->expire_after(timeout);
    return std::move(*this);
  }

  /// Ends the wait with `errc::cancelled`, and drops the work if nobody else needs it.
  void cancel() { state_->cancel(); }

private:
  friend client::handle_access;
  friend detail::future_awaiter<T>;
  template <class U>
  friend auto when_all(std::vector<future<U>> futures);

  template <class Handler>
  void pass_to(Handler handler) {
    state_->when_settled(
        [state = state_.get(), handler = std::move(handler)]() mutable { handler(state->take()); });
  }

  std::shared_ptr<detail::future_state<T>> state_;
  detail::anchor anchor_;
};

/// The values of all the futures in their order (nothing for `future<void>`), or the first
/// failure. Cancelling it cancels them all.
template <class T>
auto when_all(std::vector<future<T>> futures) {
  auto joined = std::make_shared<detail::join_state<T>>(futures.size());
  std::vector<std::weak_ptr<detail::future_core>> parts;
  auto anchors = std::make_shared<std::vector<detail::anchor>>();
  for (std::size_t index = 0; index < futures.size(); ++index) {
    parts.emplace_back(futures[index].state_);
    anchors->push_back(futures[index].anchor_);
    futures[index].pass_to(
        [joined, index](result<T> outcome) { joined->settle_part(index, std::move(outcome)); });
  }
  joined->forward_to(std::move(parts));
  return future<detail::joined_value<T>>(std::move(joined), std::move(anchors));
}

} // namespace gpubridge
