#pragma once

#include <memory>
#include <optional>

#include <gpubridge/task.hpp>

#include "actors/grains/commands/grain_device.hpp"

namespace gpubridge::actors {

class command_review;
class turn_log;

/// A grain's queue, which is open only while it is in use, and is replaced when the grain has seen
/// it fail. It belongs to the grain's strand.
class grain_queue {
public:
  /// `meter` gets its share of the device's time.
  grain_queue(grain_device& home_device, std::shared_ptr<load_meter> meter)
      : home_device_(home_device), meter_(std::move(meter)) {}

  grain_device& home_device() const { return home_device_; }
  gpubridge::queue get();
  /// It is closed, or has done all its work.
  bool is_idle() const;
  /// It is open, and the grain's code has kept no handle to it.
  bool is_closable() const;
  std::uint64_t launches() const;

  /// Whether `check_commands` has anything to do.
  bool has_unchecked_commands() const;
  /// Fails if the device refuses a command since the last time, and the grain has not seen that.
  task<void> check_commands();
  /// Whether it has failed since the last time, in a way that the grain or its caller has seen.
  bool take_seen_failure();

  /// Forgets the `log` and the `refusal`.
  void begin_turn();
  /// Null while it is closed.
  turn_log* log() const;
  /// The first since `begin_turn` that has come to light, or null.
  const error* refusal() const { return refusal_.get(); }
  void note_refusal(const error& cause);

  /// Ready when the commands so far are done. The grain does not see their failure by it.
  future<void> passed();
  bool has_failed_unseen() const;

  /// Whether `tend` has anything to do.
  bool needs_tending() const;
  /// Between turns: waits for room, or replaces the queue. It fails if the grain cannot go on,
  /// since its buffers are not what its code believes.
  task<void> tend();
  /// Waits for the queue's work, and fails as `tend` does.
  task<void> flush();
  void close_if_idle();
  /// A task in the background uses it too, so whoever sees it fail may not be the only one whose
  /// commands are dropped. It is then spoilt by any failure but a refusal.
  void set_shared(bool is_shared) { is_shared_ = is_shared; }
  /// Has `tend` fail so.
  void spoil(const error& cause);
  const error* spoilt_by() const { return spoilt_by_.get(); }

private:
  void drop_if_seen_to_fail();

  grain_device& home_device_;
  const std::shared_ptr<load_meter> meter_;
  std::optional<gpubridge::queue> queue_;
  std::shared_ptr<command_review> review_;
  /// Before `review_`.
  std::uint64_t earlier_launches_ = 0;
  std::unique_ptr<error> spoilt_by_;
  std::unique_ptr<error> refusal_;
  bool has_seen_failure_ = false;
  bool is_shared_ = false;
};

} // namespace gpubridge::actors
