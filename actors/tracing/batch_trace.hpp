#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "actors/device/resources.hpp"
#include "actors/tracing/trace_collector.hpp"

namespace gpubridge::actors {

/// Times the operations of one batch by the device's own clock, which it has read between them.
class batch_trace {
public:
  batch_trace(device_context& device, const net::link& client, messages::resource_id queue)
      : device_(device), client_(client), queue_(queue) {}

  /// Appends `next`, which was made from `step`, to the batch.
  void append(std::vector<gpu::operation>& batch, gpu::operation next, const bound_step& step);

  /// The batch before it has ended.
  void on_turn() { began_ = trace_collector::now(); }

  void finish(const result<void>& outcome);

private:
  struct list_span {
    /// Into `spans_`.
    std::size_t index = 0;
    std::size_t steps = 0;
    std::shared_ptr<const gpu::list_report> report;
  };

  gpu::clock_operation read_clock();

  device_context& device_;
  const net::link& client_;
  const messages::resource_id queue_;
  std::chrono::nanoseconds began_ = trace_collector::now();
  std::vector<messages::trace_span> spans_;
  std::vector<list_span> lists_;
  /// One more than `spans_`.
  std::shared_ptr<std::deque<std::int64_t>> readings_ =
      std::make_shared<std::deque<std::int64_t>>();
};

} // namespace gpubridge::actors
