#pragma once

#include <span>

#include <gpubridge/queue.hpp>

#include "messages/commands.hpp"

namespace gpubridge::client {

/// Sees the commands of a grain's own queue, each just before it is queued and on the thread that
/// gives it. No lock is held.
class queue_observer {
public:
  queue_observer() = default;
  queue_observer(const queue_observer&) = delete;
  queue_observer& operator=(const queue_observer&) = delete;
  virtual ~queue_observer() = default;

  virtual void on_allocate(const any_buffer& made) = 0;
  /// It is the observer that notes what a launch does to its buffers. `on_step` follows.
  virtual void on_launch(const any_kernel& code, const messages::launch_step& step,
                         std::span<const argument> arguments) = 0;
  virtual void on_step(const messages::queue_step& step) = 0;
  /// The client itself refuses a command.
  virtual void on_refusal() = 0;
};

} // namespace gpubridge::client
