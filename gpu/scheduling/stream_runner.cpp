#include "gpu/scheduling/stream_runner.hpp"

#include <algorithm>

namespace gpubridge::gpu {
namespace {

constexpr std::chrono::seconds closing_patience{3};

class queued_stream final : public stream {
public:
  explicit queued_stream(stream_runner& runner) : runner_(runner) {}

  // A callback that runs within these may destroy the stream, so each holds on to the queue.
  void submit(std::vector<operation> batch, callback<void> done) override {
    runner_.submit(std::shared_ptr(queue_), std::move(batch), std::move(done));
  }

  void cancel(error cause) override {
    runner_.cancels().cancel(std::shared_ptr(queue_), std::move(cause));
  }

private:
  stream_runner& runner_;
  std::shared_ptr<batch_queue> queue_ = std::make_shared<batch_queue>();
};

} // namespace

std::unique_ptr<stream> stream_runner::open_stream() {
  return std::make_unique<queued_stream>(*this);
}

void stream_runner::forget(const std::shared_ptr<batch_queue>& queue) {
  const std::lock_guard lock(mutex_);
  busy_.erase(std::ranges::find(busy_, queue));
}

stream_runner::queue_list stream_runner::refuse(const error& cause) {
  const std::lock_guard lock(mutex_);
  if (!refusal_) {
    refusal_ = cause;
  }
  return busy_;
}

void stream_runner::abandon(const error& cause, const batch_queue::blamer& blame) {
  for (const auto& queue : refuse(cause)) {
    queue->abandon(cause, blame);
  }
}

void stream_runner::close(const error& cause) {
  const queue_list pending = refuse(cause);
  for (const auto& queue : pending) {
    queue->fail(cause);
  }
  for (const auto& queue : pending) {
    if (!queue->await_drained(closing_patience)) {
      context_.lose("it was closed under a kernel that does not end");
    }
  }
}

} // namespace gpubridge::gpu
