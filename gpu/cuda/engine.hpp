#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "gpu/cuda/load_gate.hpp"
#include "gpu/cuda/module_loader.hpp"
#include "gpu/cuda/pipeline.hpp"
#include "gpu/scheduling/stream_runner.hpp"

namespace gpubridge::gpu::cuda {

/// The thread that runs all of a device's streams. A queue has a pipeline, and so a driver stream,
/// only while it has work: an idle one costs the driver nothing, and shares none of the GPU's few
/// hardware queues with a busy one. It also decides when code is loaded.
class engine final : public stream_runner {
public:
  engine(context& gpu, staging_area& staging)
      : stream_runner(gpu, "gb-cuda-watch"), gpu_(gpu), staging_(staging), clock_(gpu) {}

  void start();

  void submit(const std::shared_ptr<batch_queue>& queue, std::vector<operation> batch,
              callback<void> done) override;

  void limit_cancels(std::chrono::milliseconds limit, const overdue_handler& on_overdue);

  void load(std::shared_ptr<const compiled_code> code,
            callback<std::shared_ptr<loaded_code>> done) {
    loader_.load(std::move(code), std::move(done));
  }

  void put_off(std::function<void()> call) { loader_.put_off(std::move(call)); }

  /// Fails every load, present and future.
  void refuse_loads(const error& cause) { loader_.refuse(cause); }

  /// Ends the threads, after `close` or `abandon`. They may be stuck in the driver.
  void stop();

private:
  void run();
  void wake();
  /// Unless there is news or `pause` is zero, sleeps that long, or for good if nothing is in
  /// flight. Returns the queues that need a pipeline; nothing once the thread should end.
  std::optional<queue_list> await_news(std::chrono::nanoseconds pause);
  void attach(const std::shared_ptr<batch_queue>& queue);
  bool advance();
  /// Gives the loader a turn if it wants one and no launch is in flight.
  admitted_launches make_way_for_loads();
  void detach_idle();

  context& gpu_;
  staging_area& staging_;

  std::condition_variable wake_;
  /// The busy queues that have no pipeline yet.
  queue_list arrivals_;
  /// Written under the lock, and polled without it.
  std::atomic<bool> news_ = false;
  bool stopping_ = false;

  // These belong to the engine's thread.
  device_clock clock_;
  std::vector<std::unique_ptr<pipeline>> active_;
  std::vector<std::unique_ptr<pipeline>> spare_;
  /// Set while a load waits.
  std::optional<load_gate> gate_;
  /// When the log should say so.
  load_gate::time_point warning_due_;
  bool loader_had_turn_ = false;

  std::thread thread_;
  host_copier copier_{gpu_, [this] { wake(); }};
  module_loader loader_{gpu_, cancels_, [this] { wake(); }};
  graph_cache graphs_{gpu_, loader_};
};

} // namespace gpubridge::gpu::cuda
