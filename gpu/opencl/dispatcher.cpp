#include "gpu/opencl/dispatcher.hpp"

#include <utility>

namespace gpubridge::gpu::opencl {
namespace {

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
    forget(queue);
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
  forget(queue);
  const std::lock_guard lock(mutex_);
  if (spare_pipelines_.size() < max_spare_pipelines) {
    spare_pipelines_.push_back(std::move(*runner));
  }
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

void dispatcher::stop() {
  cancels_.stop();
  threads_.finish();
}

} // namespace gpubridge::gpu::opencl
