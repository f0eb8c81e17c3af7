#include "gpu/scheduling/thread_pool.hpp"

#include <algorithm>
#include <cfenv>
#include <utility>

#include "gpu/scheduling/mapping_limits.hpp"
#include "os/spin.hpp"
#include "os/system_error.hpp"

namespace gpubridge::gpu {
namespace {

/// Room to spill every register of the largest kernel, twice over. `std::thread` cannot ask for it.
constexpr std::size_t stack_bytes = std::size_t{128} << 20U;

} // namespace

result<void> thread_pool::post(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back({std::move(work)});
  ++posts_;
  if (const int problem = is_summoned_ ? 0 : summon(1); problem != 0 && threads_.empty()) {
    tasks_.pop_back();
    return os::system_failure("cannot start a thread for the device", problem, errc::out_of_memory);
  }
  return {};
}

void thread_pool::share(std::size_t helpers, const std::function<void()>& work) {
  helpers = std::min(helpers, max_threads_);
  if (helpers == 0) {
    work();
    return;
  }
  std::size_t running = 0;
  std::unique_lock lock(mutex_);
  for (std::size_t i = 0; i < helpers; ++i) {
    tasks_.push_back({[&work] { work(); }, &running});
    ++posts_;
    summon(tasks_.size());
  }
  lock.unlock();
  work();
  lock.lock();
  tasks_.remove_if([&](const task& waiting) { return waiting.running == &running; });
  helper_left_.wait(lock, [&] { return running == 0; });
}

void thread_pool::finish() {
  {
    const std::lock_guard lock(mutex_);
    finishing_ = true;
  }
  queued_.notify_all();
  for (const auto thread : threads_) {
    ::pthread_join(thread, nullptr);
  }
  threads_.clear();
  if (const auto last = std::exchange(retired_, std::nullopt)) {
    ::pthread_join(*last, nullptr);
  }
}

int thread_pool::summon(std::size_t wanted) {
  if (spinning_ >= wanted) {
    is_summoned_ = true;
    return 0;
  }
  queued_.notify_one();
  is_summoned_ = threads_.size() > busy_;
  if (finishing_ || threads_.size() >= std::min(busy_ + wanted, max_threads_)) {
    return 0;
  }
  // A task can wait for a thread, but a process whose heap cannot grow ends.
  if (!threads_.empty() && measure_mapping_room().spare_bytes < stack_bytes) {
    return 0;
  }
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, stack_bytes);
  const auto enter = [](void* pool) -> void* {
    static_cast<thread_pool*>(pool)->serve();
    return nullptr;
  };
  pthread_t thread{};
  const int problem = ::pthread_create(&thread, &attributes, enter, this);
  ::pthread_attr_destroy(&attributes);
  if (problem == 0) {
    threads_.push_back(thread);
    is_summoned_ = true;
  }
  return problem;
}

void thread_pool::serve() {
  ::pthread_setname_np(::pthread_self(), name_);
  // A thread inherits its creator's rounding mode and its flushing of subnormal numbers.
  std::fesetenv(FE_DFL_ENV);
  std::unique_lock lock(mutex_);
  is_summoned_ = false;
  while (await_task(lock)) {
    auto [work, running] = std::move(tasks_.front());
    tasks_.pop_front();
    ++busy_;
    if (!tasks_.empty() && !is_summoned_) {
      summon(1);
    }
    if (running != nullptr) {
      ++*running;
    }
    lock.unlock();
    work();
    work = nullptr;
    lock.lock();
    --busy_;
    if (running != nullptr && --*running == 0) {
      helper_left_.notify_all();
    }
  }
  if (!finishing_) {
    retire(lock);
  }
}

bool thread_pool::await_task(std::unique_lock<std::mutex>& lock) {
  if (tasks_.empty() && !finishing_) {
    ++spinning_;
    const auto seen = posts_.load();
    lock.unlock();
    os::spin_until([&] { return posts_ != seen; });
    lock.lock();
    --spinning_;
    is_summoned_ = false;
  }
  for (bool is_spare = false; !finishing_ && !is_spare && tasks_.empty(); is_summoned_ = false) {
    if (threads_.size() == 1) {
      queued_.wait(lock);
    } else {
      is_spare =
          queued_.wait_for(lock, idle_time_) == std::cv_status::timeout && threads_.size() > 1;
    }
  }
  return !tasks_.empty();
}

void thread_pool::retire(std::unique_lock<std::mutex>& lock) {
  std::erase(threads_, ::pthread_self());
  const auto earlier = std::exchange(retired_, ::pthread_self());
  lock.unlock();
  if (earlier) {
    ::pthread_join(*earlier, nullptr);
  }
}

} // namespace gpubridge::gpu
