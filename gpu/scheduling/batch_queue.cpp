#include "gpu/scheduling/batch_queue.hpp"

#include <utility>

namespace gpubridge::gpu {
namespace {

template <class T>
T& move_oldest(std::deque<T>& from, std::deque<T>& to) {
  T& moved = to.emplace_back(std::move(from.front()));
  from.pop_front();
  return moved;
}

} // namespace

bool batch_queue::push(std::vector<operation> batch, callback<void> done) {
  entry next{std::make_shared<const std::vector<operation>>(std::move(batch)), std::move(done)};
  std::unique_lock lock(mutex_);
  waiting_.push_back(std::move(next));
  if (failure_) {
    deliver(lock);
    return false;
  }
  return !std::exchange(attached_, true);
}

shared_batch batch_queue::start_next() {
  const std::lock_guard lock(mutex_);
  return failure_ || waiting_.empty() ? nullptr : move_oldest(waiting_, started_).batch;
}

void batch_queue::end_oldest() {
  std::unique_lock lock(mutex_);
  // An abandoned queue has answered its batches already.
  if (!started_.empty()) {
    move_oldest(started_, ended_).succeeded = !failure_;
    deliver(lock);
  }
}

bool batch_queue::try_detach() {
  const std::lock_guard lock(mutex_);
  attached_ = !started_.empty() || !waiting_.empty();
  return !attached_;
}

void batch_queue::fail(error cause) {
  std::unique_lock lock(mutex_);
  if (!failure_) {
    failure_ = std::move(cause);
    failed_ = true;
    last_progress_ = std::chrono::steady_clock::now();
    deliver(lock);
  }
}

void batch_queue::abandon(error cause, const blamer& blame) {
  std::unique_lock lock(mutex_);
  if (!failure_) {
    std::vector<shared_batch> running;
    running.reserve(started_.size());
    for (const entry& each : started_) {
      running.push_back(each.batch);
    }
    cause.work = running.empty() ? outcome::not_run : outcome::unknown;
    if (blame) {
      blame(cause, running);
    }
    failure_ = std::move(cause);
    failed_ = true;
  }
  while (!started_.empty()) {
    move_oldest(started_, ended_);
  }
  deliver(lock);
}

void batch_queue::note_progress() {
  if (failed_) {
    const std::lock_guard lock(mutex_);
    last_progress_ = std::chrono::steady_clock::now();
  }
}

std::chrono::steady_clock::time_point batch_queue::last_progress() {
  const std::lock_guard lock(mutex_);
  return last_progress_;
}

bool batch_queue::is_drained() {
  const std::lock_guard lock(mutex_);
  return started_.empty();
}

bool batch_queue::for_each_started(const std::function<void(const operation&)>& visit) {
  const std::lock_guard lock(mutex_);
  for (const entry& each : started_) {
    for (const operation& step : *each.batch) {
      for_each_step(step, visit);
    }
  }
  return !started_.empty();
}

bool batch_queue::await_drained(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  while (!started_.empty() && std::chrono::steady_clock::now() < last_progress_ + patience) {
    drained_.wait_until(lock, last_progress_ + patience);
  }
  return started_.empty();
}

void batch_queue::deliver(std::unique_lock<std::mutex>& lock) {
  if (failure_ && started_.empty()) {
    while (!waiting_.empty()) {
      move_oldest(waiting_, ended_);
    }
    drained_.notify_all();
  }
  // One thread delivers at a time, which keeps the order with no lock held in a callback.
  if (std::exchange(delivering_, true)) {
    return;
  }
  while (!ended_.empty()) {
    entry next = std::move(ended_.front());
    ended_.pop_front();
    lock.unlock();
    // Whoever hears that a batch is over may count on its memory being free.
    next.batch.reset();
    std::exchange(next.done, nullptr)(next.succeeded ? result<void>() : gpubridge::fail(*failure_));
    lock.lock();
  }
  delivering_ = false;
}

} // namespace gpubridge::gpu
