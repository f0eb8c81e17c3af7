#include <gpubridge/detail/future_state.hpp>

#include <atomic>

#include <fmt/core.h>

#include "client/async/forked.hpp"
#include "cluster/runtime/exception_guard.hpp"
#include "cluster/runtime/runtime.hpp"
#include "cluster/runtime/timers.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"
#include "os/spin.hpp"
#include "os/waiting.hpp"

namespace gpubridge::detail {

namespace {

/// A lost node fails thousands of futures with one cause, and a line a second says as much.
void log_unless_repeated(const std::string& text) {
  static std::atomic<std::size_t> last{0};
  const auto second = os::now().time_since_epoch() / std::chrono::seconds(1);
  const auto mark = std::hash<std::string>{}(text) + second;
  if (last.exchange(mark) != mark) {
    os::log_warning(text);
  }
}

void run_handler(const std::function<void()>& continuation) {
  net::run_guarded("a future's handler", continuation);
}

} // namespace

error thrown_error() {
  return {errc::threw, net::exception_message(), {}, outcome::unknown};
}

std::function<void()> suspend_in(caf::scheduled_actor& self, std::function<void()> task) {
  return net::suspend_in(self, std::move(task));
}

future_core::~future_core() {
  if (is_inherited()) {
    return;
  }
  net::cancel_timer(timer_);
  if (failure_ && !taken_ && failure_->code != errc::cancelled) {
    log_unless_repeated("a future that nobody looked at failed: " + to_string(*failure_));
  }
}

bool future_core::is_settled() const {
  if (is_inherited()) {
    return true;
  }
  const std::scoped_lock lock(mutex_);
  return settled_;
}

result<void> future_core::wait() {
  if (is_inherited()) {
    return {};
  }
  std::unique_lock lock(mutex_);
  if (!settled_ && !net::may_block()) {
    return fail(errc::would_block, "get() would block a thread that runs actors; use then()",
                outcome::unknown);
  }
  if (!settled_) {
    lock.unlock();
    os::spin_until([this] { return is_settled(); });
    lock.lock();
  }
  os::wait(settled_signal_, lock, [this] { return settled_; });
  return {};
}

void future_core::when_settled(std::function<void()> continuation) {
  if (!is_inherited()) {
    const std::scoped_lock lock(mutex_);
    if (!settled_) {
      continuations_.push_back(std::move(continuation));
      return;
    }
  }
  run_handler(continuation);
}

void future_core::expire_after(std::chrono::milliseconds timeout) {
  if (is_inherited()) {
    return;
  }
  std::unique_lock lock(mutex_);
  if (is_decided_) {
    return;
  }
  if (sources_.empty()) {
    net::cancel_timer(timer_);
    timer_ = net::start_deadline(timeout, [self = weak_from_this(), timeout] {
      if (const auto alive = self.lock()) {
        alive->abandon({errc::timed_out,
                        fmt::format("timed out after {} ms", timeout.count()),
                        {},
                        outcome::unknown});
      }
    });
    return;
  }
  const auto sources = sources_;
  lock.unlock();
  for (const auto& source : sources) {
    if (const auto alive = source.lock()) {
      alive->expire_after(timeout);
    }
  }
}

void future_core::cancel() {
  abandon({errc::cancelled, "cancelled", {}, outcome::unknown});
}

void future_core::when_abandoned(std::function<void(const error&)> release) {
  const std::scoped_lock lock(mutex_);
  if (!is_decided_) {
    release_ = std::move(release);
  }
}

void future_core::forward_to(std::vector<std::weak_ptr<future_core>> sources) {
  const std::scoped_lock lock(mutex_);
  sources_ = std::move(sources);
}

void future_core::depend_on(std::weak_ptr<producer> maker, std::uint64_t work) {
  const std::scoped_lock lock(mutex_);
  producer_ = std::move(maker);
  work_ = work;
}

void future_core::find_dependencies(std::vector<dependency>& found, std::size_t limit) {
  std::unique_lock lock(mutex_);
  if (is_decided_) {
    return;
  }
  const auto sources = sources_;
  auto maker = producer_.lock();
  const auto work = work_;
  lock.unlock();
  if (maker && found.size() < limit) {
    found.push_back({shared_from_this(), std::move(maker), work});
  }
  for (auto next = sources.begin(); next != sources.end() && found.size() < limit; ++next) {
    if (const auto source = next->lock()) {
      source->find_dependencies(found, limit);
    }
  }
}

bool future_core::decide() {
  const std::scoped_lock lock(mutex_);
  return !std::exchange(is_decided_, true);
}

void future_core::publish(std::optional<error> failure) {
  std::unique_lock lock(mutex_);
  settled_ = true;
  failure_ = std::move(failure);
  const auto timer = std::exchange(timer_, 0);
  const auto continuations = std::exchange(continuations_, {});
  const auto unneeded = std::exchange(release_, nullptr);
  lock.unlock();
  settled_signal_.notify_all();
  net::cancel_timer(timer);
  for (const auto& continuation : continuations) {
    run_handler(continuation);
  }
}

std::optional<error> future_core::take_failure() {
  if (is_inherited()) {
    return client::forked_error();
  }
  const std::scoped_lock lock(mutex_);
  if (std::exchange(taken_, true) && !failure_) {
    return error{errc::invalid_argument, "the future's value has already been taken"};
  }
  return failure_;
}

void future_core::abandon(const error& cause) {
  if (is_inherited()) {
    return;
  }
  std::unique_lock lock(mutex_);
  const bool is_first = !std::exchange(is_decided_, true);
  const auto release = is_first ? std::exchange(release_, nullptr) : nullptr;
  const auto sources = sources_;
  lock.unlock();
  if (release) {
    release(cause);
  }
  for (const auto& source : sources) {
    if (const auto alive = source.lock()) {
      alive->abandon(cause);
    }
  }
  if (is_first) {
    publish(cause);
  }
}

} // namespace gpubridge::detail
