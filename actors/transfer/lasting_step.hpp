#pragma once

// A step that takes many operations of its queue's stream, and waits for others in between.
// All of this is used within the device's grain.

#include <functional>
#include <memory>
#include <optional>

#include "gpu/device.hpp"
#include "messages/observation.hpp"

namespace gpubridge::actors {

/// Empty while the answer is on its way.
template <class T>
using eventually = std::optional<result<T>>;

/// Has the device's grain run a task, and then move on whatever that has woken. Callable from any
/// thread that holds no lock.
using resumer = std::function<void(std::function<void()>)>;

/// What such a step may do with its queue. It is advanced whenever a batch ends.
class step_queue : public gpu::resource {
public:
  using batch_number = std::uint64_t;

  /// After all the queue's operations so far.
  virtual batch_number issue(gpu::operation work) = 0;
  /// The batch of the last of those.
  virtual batch_number latest_batch() const = 0;
  virtual bool has_succeeded(batch_number batch) const = 0;
  /// Keeps `token` until the latest batch has ended.
  virtual void hold(std::shared_ptr<void> token) = 0;
  /// Sends `data` to the client before the report that covers the step.
  virtual void answer(shared_bytes data) = 0;
  /// One whose tasks are followed by an advance of the step, and dropped with the queue.
  virtual resumer own_resumer() = 0;
};

class lasting_step : public gpu::resource {
public:
  /// It has succeeded once its last operation is issued.
  virtual eventually<void> advance() = 0;
  /// For a trace, without its times. Nothing if it is not worth showing.
  virtual std::optional<messages::trace_span> describe() const = 0;
};

} // namespace gpubridge::actors
