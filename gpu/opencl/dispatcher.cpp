#include "gpu/opencl/dispatcher.hpp"

#include <algorithm>
#include <utility>

namespace gpubridge::gpu::opencl {
namespace {

constexpr std::chrono::seconds closing_patience{3};
constexpr std::size_t max_spare_pipelines = 8;

} // namespace

void dispatcher::submit(const std::shared_ptr<batch_queue>& queue, std::vector<operation> batch,
                        callback<void> done) {
  if (!queue->push(std::move(batch), std::move(done))) {
    return;
  }
  std::unique_lock lock(mutex_);
  auto posted = refusal_ ? fail(*refusal_) : threads_.post([this, queue] { drain(queue); });
  if (posted) {
    busy_.push_back(queue);
    return;
  }
  lock.unlock();
  queue->fail(std::move(posted.error()));
}

void dispatcher::drain(const std::shared_ptr<batch_queue>& queue) {
  auto runner = take_pipeline();
  if (!runner) {
    queue->fail(std::move(runner.error()));
    forget(queue, nullptr);
    return;
  }
  do {
    while (auto batch = queue->start_next()) {
      if (auto ran = (*runner)->run(*batch, *queue); !ran) {
        queue->fail(std::move(ran.error()));
      }
      batch.reset();
      queue->end_oldest();
    }
  } while (!queue->try_detach());
  forget(queue, std::move(*runner));
}

result<std::unique_ptr<pipeline>> dispatcher::take_pipeline() {
  if (const std::lock_guard lock(mutex_); !spare_pipelines_.empty()) {
    auto spare = std::move(spare_pipelines_.back());
    spare_pipelines_.pop_back();
    return spare;
  }
  return driver_.create_queue().map([&](owned<cl_command_queue> made) {
    return std::make_unique<pipeline>(driver_, cancels_, std::move(made));
  });
}

/// A queue that got new work just after it was detached is listed twice, and stays listed once.
void dispatcher::forget(const std::shared_ptr<batch_queue>& queue, std::unique_ptr<pipeline> used) {
  const std::lock_guard lock(mutex_);
  busy_.erase(std::ranges::find(busy_, queue));
  if (used && spare_pipelines_.size() < max_spare_pipelines) {
    spare_pipelines_.push_back(std::move(used));
  }
}

dispatcher::queue_list dispatcher::refuse(const error& cause) {
  const std::lock_guard lock(mutex_);
  if (!refusal_) {
    refusal_ = cause;
  }
  return busy_;
}

void dispatcher::abandon(const error& cause) {
  for (const auto& queue : refuse(cause)) {
    queue->abandon(cause);
  }
}

void dispatcher::close(const error& cause) {
  const queue_list pending = refuse(cause);
  for (const auto& queue : pending) {
    queue->fail(cause);
  }
  for (const auto& queue : pending) {
    if (!queue->await_drained(closing_patience)) {
      driver_.lose("it was closed under a kernel that does not end");
    }
  }
}

void dispatcher::stop() {
  cancels_.stop();
  threads_.finish();
}

} // namespace gpubridge::gpu::opencl
