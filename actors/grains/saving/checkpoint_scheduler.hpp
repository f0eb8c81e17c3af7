#pragma once

// Says when each changed grain of a node takes its checkpoint.
//
// Grains wait in the order of their first unsaved change. Each checkpoint is charged what it is
// reckoned to cost, against an allowance that grows by a tenth of the node's time. While no grain
// is called, small checkpoints are free. Large grains have a line and an allowance of their own, or
// one of them would keep all the others waiting for as long as it takes to pay for it.

#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <mutex>

namespace gpubridge::actors {

/// Safe to use from any thread.
class checkpoint_scheduler : public std::enable_shared_from_this<checkpoint_scheduler> {
public:
  using clock = std::chrono::steady_clock;

  class target {
  public:
    virtual ~target() = default;

    /// With no lock held. It must not run the grain on this thread.
    virtual void on_checkpoint_due() = 0;
  };

  /// A checkpoint is under way until the last copy of this goes.
  using running = std::shared_ptr<void>;

  explicit checkpoint_scheduler(unsigned cores) : cores_(cores) {}

  /// `size_bytes` is of all that the grain saves.
  void add(std::weak_ptr<target> grain, std::uint64_t size_bytes);
  /// It has taken `spent` so far, and moves `moved_bytes`.
  running begin(std::uint64_t size_bytes, clock::duration spent, std::uint64_t moved_bytes);

  /// For a drain, which saves each grain at less cost.
  void stop();

  /// While it is set, no checkpoint waits for an allowance.
  void set_urgent(bool is_urgent) { is_urgent_ = is_urgent; }

  void note_work() {
    if (!has_worked_.load(std::memory_order_relaxed)) {
      has_worked_ = true;
    }
  }
  /// Those may hold copies of their buffers on the device.
  bool is_saving_large_grains() const;
  /// A full disk fails the checkpoints of all grains, again and again.
  bool may_log_failure();

private:
  struct line {
    std::deque<std::pair<clock::time_point, std::weak_ptr<target>>> waiting;
    clock::duration allowance{};
    std::size_t under_way = 0;
    clock::time_point moved_at;
  };

  line& line_for(std::uint64_t size_bytes);
  void arm(clock::time_point now);
  void tick();

  const unsigned cores_;
  std::atomic<bool> has_worked_ = false;
  std::atomic<bool> is_urgent_ = false;
  mutable std::mutex mutex_;
  /// The small grains', then the large ones'.
  std::array<line, 2> lines_;
  clock::time_point ticked_at_;
  clock::time_point worked_at_;
  clock::time_point log_from_;
  bool is_armed_ = false;
  bool is_stopped_ = false;
};

} // namespace gpubridge::actors
