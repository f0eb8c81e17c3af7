#include "actors/grains/saving/shared_reader.hpp"

#include <algorithm>

#include "client/hosting/hosting.hpp"

namespace gpubridge::actors {

future<void> shared_reader::run(std::vector<read> reads) {
  const auto done = std::make_shared<detail::future_state<void>>();
  std::unique_lock lock(mutex_);
  std::ranges::move(reads, std::back_inserter(reads_));
  waiters_.push_back(done);
  if (!std::exchange(is_reading_, true)) {
    start_batch(lock);
  }
  return future<void>(done); // The batch has a deadline.
}

void shared_reader::start_batch(std::unique_lock<std::mutex>& lock) {
  const auto reads = std::exchange(reads_, {});
  auto waiters = std::exchange(waiters_, {});
  lock.unlock();
  const auto commands = device_.queue();
  for (const auto& [from, to] : reads) {
    client::hosting::enqueue_read(commands, from, to);
  }
  commands.flush().on_ready(
      [self = shared_from_this(), waiters = std::move(waiters)](const result<void>& outcome) {
        for (const auto& done : waiters) {
          done->settle(outcome);
        }
        std::unique_lock again(self->mutex_);
        self->is_reading_ = !self->waiters_.empty();
        if (self->is_reading_) {
          self->start_batch(again);
        }
      });
}

} // namespace gpubridge::actors
