#pragma once

#include <string_view>
#include <vector>

#include "gpu/opencl/platform.hpp"
#include "gpu/scheduling/driver_context.hpp"

namespace gpubridge::gpu::opencl {

/// The events of the commands that a queue was given. clFinish may succeed after a command has
/// ended abnormally, and then only its event tells.
class command_events : public resource {
public:
  ~command_events() override { take_failure(); }

  /// The last argument of a clEnqueue… call.
  cl_event* next() { return &events_.emplace_back(); }

  /// Releases the events, and gives the status of the first that failed, or CL_SUCCESS.
  cl_int take_failure();

private:
  /// Null where the call was refused.
  std::vector<cl_event> events_;
};

class context : public driver_context {
public:
  using driver_context::driver_context;

  result<void> open(unsigned ordinal);

  cl_device_id device() const { return device_; }
  cl_context handle() const { return context_.get(); }

  /// In order, and with profiling.
  result<owned<cl_command_queue>> create_queue();

  /// Success, or the error for a call that failed while trying to `action`.
  result<void> check(cl_int status, std::string_view action, errc code = errc::internal) const;

  /// Waits for all that the queue holds. A failure loses the device: OpenCL promises nothing of a
  /// context in which a command has ended abnormally.
  result<void> finish(cl_command_queue queue, command_events& commands);

private:
  cl_device_id device_ = nullptr;
  owned<cl_context> context_;
};

} // namespace gpubridge::gpu::opencl
