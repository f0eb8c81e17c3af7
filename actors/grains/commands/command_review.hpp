#pragma once

// Foresees whether the device will refuse what a grain has queued, without waiting for it to run.
//
// A refusal that came to light only after the call was answered would leave the grain's fields
// ahead of its buffers, and cost it all that it has done since its last save. So each command is
// held against the same rules as on the device, once its kernel is compiled and its memory is
// there. A wrong alarm only makes the grain wait for its queue.

#include <atomic>
#include <mutex>
#include <vector>

#include <gpubridge/task.hpp>

#include "actors/grains/commands/grain_device.hpp"
#include "actors/grains/commands/turn_log.hpp"
#include "client/hosting/buffer_use.hpp"
#include "client/hosting/queue_observer.hpp"

namespace gpubridge::actors {

/// Safe to use from any thread.
class command_review final : public client::queue_observer {
public:
  explicit command_review(grain_device& home_device) : home_device_(home_device) {}

  /// Of all commands that run the application's code.
  std::uint64_t launches() const { return launches_; }

  /// Complete after `finish`.
  turn_log& log() { return log_; }

  /// Whether `finish` has anything to do.
  bool is_pending() const { return is_pending_; }
  /// Whether any of the commands since the last time may be refused.
  task<bool> finish();
  /// The queue has run all its commands so far, or has failed.
  void on_passed();
  void on_failed();

  void on_allocate(const any_buffer& made) override;
  void on_launch(const any_kernel& code, const messages::launch_step& step,
                 std::span<const argument> arguments) override;
  void on_step(const messages::queue_step& step) override;
  void on_refusal() override;

private:
  /// By argument; empty for a value.
  using argument_buffers = std::vector<std::weak_ptr<client::buffer_use>>;

  struct early_launch {
    any_kernel code;
    messages::launch_step step;
    turn_log::place place = 0;
    argument_buffers buffers{};
  };

  void raise_alarm();
  bool would_refuse(const kernel_facts& kernel, const messages::launch_step& step) const;

  grain_device& home_device_;
  std::atomic<std::uint64_t> launches_ = 0;
  std::atomic<bool> is_pending_ = false;
  turn_log log_;
  std::mutex mutex_;
  std::vector<std::pair<messages::resource_id, future<bool>>> allocations_;
  /// Of kernels whose facts were not known.
  std::vector<early_launch> early_launches_;
  std::vector<messages::resource_id> untried_lists_;
  bool has_alarm_ = false;
};

} // namespace gpubridge::actors
