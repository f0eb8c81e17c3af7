#include "gpu/cuda/engine.hpp"

#include <algorithm>
#include <utility>

#include <pthread.h>
#include <sys/prctl.h>

#include <fmt/format.h>

#include "gpu/cuda/backoff.hpp"
#include "os/log.hpp"

namespace gpubridge::gpu::cuda {
namespace {

constexpr std::chrono::seconds slow_load_time{30};
constexpr std::size_t max_spare_pipelines = 32;

} // namespace

void engine::start() {
  loader_.start();
  thread_ = std::thread([this] { run(); });
}

void engine::submit(const std::shared_ptr<batch_queue>& queue, std::vector<operation> batch,
                    callback<void> done) {
  const bool needs_pipeline = queue->push(std::move(batch), std::move(done));
  std::unique_lock lock(mutex_);
  if (needs_pipeline && refusal_) {
    lock.unlock();
    queue->fail(*refusal_);
    return;
  }
  if (needs_pipeline) {
    busy_.push_back(queue);
    arrivals_.push_back(queue);
  }
  news_ = true;
  lock.unlock();
  wake_.notify_one();
}

void engine::wake() {
  {
    const std::lock_guard lock(mutex_);
    news_ = true;
  }
  wake_.notify_one();
}

void engine::limit_cancels(std::chrono::milliseconds limit, const overdue_handler& on_overdue) {
  cancels_.set_limit(limit, [this, on_overdue](const std::string& reason) {
    // They would wait for that kernel, and so would whoever needs them before it can be saved.
    loader_.refuse({errc::device_lost, gpu_.info().name + " loads no more code: " + reason});
    on_overdue(reason);
  });
}

void engine::stop() {
  cancels_.stop();
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) {
    thread_.join();
  }
  copier_.stop();
  graphs_.stop();
  loader_.stop();
}

void engine::run() {
  ::pthread_setname_np(::pthread_self(), "gb-cuda-engine");
  // By default Linux may add 50 microseconds to a sleep, which is more than the shortest here.
  ::prctl(PR_SET_TIMERSLACK, 1000UL);
  gpu_.adopt_thread();
  backoff pace;
  while (const auto arrivals = await_news(pace.pause())) {
    for (const auto& queue : *arrivals) {
      attach(queue);
    }
    if (advance()) {
      pace = {};
    }
    detach_idle();
  }
  active_.clear();
  spare_.clear();
}

std::optional<engine::queue_list> engine::await_news(std::chrono::nanoseconds pause) {
  // This holds with nothing in flight too: an answer often brings the next batch at once, and
  // waking a thread takes longer than a launch.
  if (pause.count() == 0 && !news_ && !gpu_.lost()) {
    return queue_list{};
  }
  std::unique_lock lock(mutex_);
  if (active_.empty()) {
    wake_.wait(lock, [&] { return news_ || stopping_; });
  } else if (pause.count() > 0) {
    wake_.wait_for(lock, pause, [&] { return news_.load(); });
  }
  if (gpu_.lost() || (stopping_ && active_.empty())) {
    return std::nullopt;
  }
  news_ = false;
  return std::exchange(arrivals_, {});
}

void engine::attach(const std::shared_ptr<batch_queue>& queue) {
  if (spare_.empty()) {
    auto fresh = std::make_unique<pipeline>(gpu_, staging_, copier_, clock_, cancels_, graphs_);
    if (const auto opened = fresh->open(); !opened) {
      queue->fail(opened.error());
      forget(queue);
      return;
    }
    spare_.push_back(std::move(fresh));
  }
  active_.emplace_back(std::move(spare_.back()))->serve(queue);
  spare_.pop_back();
}

bool engine::advance() {
  bool progress = false;
  for (const auto& each : active_) {
    progress |= each->retire();
  }
  // After a turn, the launches that waited for it go before the next.
  const bool turn_has_ended = loader_had_turn_ && !loader_.has_turn();
  if (turn_has_ended) {
    loader_had_turn_ = false;
    wake();
  }
  const auto admitted = turn_has_ended ? admitted_launches::all : make_way_for_loads();
  for (const auto& each : active_) {
    progress |= each->issue(admitted);
  }
  // Whoever goes first gets the staging slots that have just come back.
  if (progress) {
    std::ranges::rotate(active_, active_.begin() + 1);
  }
  return progress;
}

admitted_launches engine::make_way_for_loads() {
  if (loader_had_turn_) {
    return admitted_launches::none;
  }
  if (!loader_.wants_turn()) {
    gate_.reset();
    return admitted_launches::all;
  }
  auto busy_since = load_gate::time_point::max();
  for (const auto& each : active_) {
    busy_since = std::min(busy_since, each->launching_since());
  }
  if (busy_since == load_gate::time_point::max()) {
    gate_.reset();
    loader_had_turn_ = true;
    loader_.take_turn();
    return admitted_launches::none;
  }
  if (!loader_.has_load()) {
    return admitted_launches::all;
  }
  const auto now = std::chrono::steady_clock::now();
  if (!gate_) {
    gate_.emplace(now);
    warning_due_ = now + slow_load_time;
  } else if (now > warning_due_) {
    warning_due_ = load_gate::time_point::max();
    os::log_warning(
        fmt::format("new code has waited {} s to be loaded on {}, which the driver does "
                    "only while no kernel runs",
                    slow_load_time.count(), gpu_.info().name));
  }
  return gate_->admits(now, busy_since);
}

void engine::detach_idle() {
  for (auto& each : active_) {
    if (each->idle() && each->queue()->try_detach()) {
      forget(each->queue());
      each->serve(nullptr);
      if (spare_.size() < max_spare_pipelines) {
        spare_.push_back(std::move(each));
      }
      each = nullptr;
    }
  }
  std::erase(active_, nullptr);
}

} // namespace gpubridge::gpu::cuda
