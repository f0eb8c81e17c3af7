#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include <gpubridge/cluster.hpp>

namespace gpubridge::client {

/// The messages that one grain has on their way to topics. Safe to use from any thread.
class open_publications {
public:
  /// A message is on its way until this goes.
  std::shared_ptr<void> add() {
    const std::scoped_lock lock(mutex_);
    auto group = latest_.lock();
    if (!group) {
      ended_ = std::make_shared<detail::future_state<void>>();
      latest_ = group = {ended_.get(), [ended = ended_](void*) { ended->settle({}); }};
    }
    return group;
  }

  /// Ready when those since the last time have arrived or failed, however many follow them.
  std::optional<future<void>> take() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(latest_, {}).expired() ? std::nullopt
                                                : std::optional(future<void>(std::move(ended_)));
  }

private:
  std::mutex mutex_;
  std::weak_ptr<void> latest_;
  std::shared_ptr<detail::future_state<void>> ended_;
};

/// The calls of one grain that have not ended. Safe to use from any thread.
struct open_calls {
  std::atomic<std::uint64_t> all = 0;
  /// Those to other grains that it made while `is_marking`.
  std::atomic<std::uint64_t> marked = 0;
  std::atomic<bool> is_marking = false;
  open_publications published;
};

namespace hosting {

/// Of a client from `as_grain`.
const std::shared_ptr<open_calls>& tally_of_calls(const cluster& grain);

} // namespace hosting

} // namespace gpubridge::client
