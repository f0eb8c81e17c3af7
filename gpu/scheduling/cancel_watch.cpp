#include "gpu/scheduling/cancel_watch.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>
#include <pthread.h>

namespace gpubridge::gpu {
namespace {

constexpr std::chrono::milliseconds poll_interval{20};
/// A write this small is let through, as it may set the flag that the cancelled kernel waits for.
constexpr std::uint64_t max_flag_bytes = 16;

/// Calls `visit` with each buffer that `step` may write, and how many bytes of it.
template <class Visit>
void for_each_target(const operation& step, Visit visit) {
  const auto visit_whole = [&](const std::vector<std::shared_ptr<memory>>& buffers) {
    for (const auto& each : buffers) {
      visit(*each, each->size_bytes());
    }
  };
  if (const auto* write = std::get_if<write_operation>(&step)) {
    visit(*write->to, write->data.size());
  } else if (const auto* copy = std::get_if<copy_operation>(&step)) {
    visit(*copy->to, copy->size_bytes);
  } else if (const auto* fill = std::get_if<fill_operation>(&step)) {
    visit(*fill->to, fill->size_bytes);
  } else if (const auto* launch = std::get_if<launch_operation>(&step)) {
    visit_whole(launch->buffers);
  } else if (const auto* native = std::get_if<native_operation>(&step)) {
    visit_whole(native->buffers);
  }
}

} // namespace

cancel_watch::cancel_watch(const char* thread_name)
    : thread_([this, thread_name] {
        ::pthread_setname_np(::pthread_self(), thread_name);
        run();
      }) {}

void cancel_watch::set_limit(std::chrono::milliseconds limit, overdue_handler on_overdue) {
  const std::lock_guard lock(mutex_);
  limit_ = limit;
  on_overdue_ = std::move(on_overdue);
}

void cancel_watch::cancel(const std::shared_ptr<batch_queue>& queue, error cause) {
  queue->fail(std::move(cause));
  cancelled_work left{queue, {}};
  const bool has_started = queue->for_each_started([&](const operation& step) {
    for_each_target(
        step, [&](const memory& buffer, std::uint64_t) { left.held.insert(buffer.address()); });
  });
  if (has_started) {
    const std::lock_guard lock(mutex_);
    count_time();
    running_.push_back(std::move(left));
    is_watching_ = true;
    wake_.notify_one();
  }
}

bool cancel_watch::holds_up(const operation& next) {
  if (!is_watching_) {
    return false;
  }
  const std::lock_guard lock(mutex_);
  bool must_wait = false;
  for_each_target(next, [&](const memory& buffer, std::uint64_t size_bytes) {
    must_wait |= size_bytes > max_flag_bytes &&
                 std::ranges::any_of(running_, [&](const cancelled_work& each) {
                   return each.held.contains(buffer.address()) && !each.queue->is_drained();
                 });
  });
  return must_wait;
}

void cancel_watch::stop_clock() {
  const std::lock_guard lock(mutex_);
  count_time();
  is_clock_stopped_ = true;
}

void cancel_watch::resume_clock() {
  const std::lock_guard lock(mutex_);
  count_time();
  is_clock_stopped_ = false;
}

void cancel_watch::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) {
    thread_.join();
  }
}

cancel_watch::clock::duration cancel_watch::count_time() {
  const auto now = clock::now();
  const auto since = std::exchange(counted_until_, now);
  std::erase_if(running_, [](const cancelled_work& each) { return each.queue->is_drained(); });
  is_watching_ = !running_.empty();
  clock::duration longest{};
  for (cancelled_work& each : running_) {
    const auto passed = is_clock_stopped_ ? clock::duration() : now - since;
    each.stalled = std::min(each.stalled + passed, now - each.queue->last_progress());
    longest = std::max(longest, each.stalled);
  }
  return longest;
}

void cancel_watch::run() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const auto stalled = std::chrono::floor<std::chrono::milliseconds>(count_time());
    if (on_overdue_ && !running_.empty() && stalled >= limit_) {
      const auto tell = std::exchange(on_overdue_, nullptr);
      const auto reason = fmt::format("a kernel still ran {:g} s after it was cancelled, which is "
                                      "the limit cancel_time, and the device cannot stop one",
                                      std::chrono::duration<double>(limit_).count());
      lock.unlock();
      tell(reason);
      lock.lock();
    } else if (running_.empty()) {
      wake_.wait(lock);
    } else {
      wake_.wait_for(lock, poll_interval);
    }
  }
}

} // namespace gpubridge::gpu
