#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "gpu/cuda/context.hpp"
#include "gpu/scheduling/cancel_watch.hpp"
#include "gpu/scheduling/job_thread.hpp"

namespace gpubridge::gpu::cuda {

/// Keeps loads and unloads until the engine gives them a turn, in which it issues no launch, and
/// then runs them on a thread of its own. Any thread may use it.
class module_loader : public resource {
public:
  /// `wake` is called when it wants a turn, and when it has had one.
  module_loader(context& gpu, cancel_watch& cancels, std::function<void()> wake)
      : gpu_(gpu), cancels_(cancels), wake_(std::move(wake)) {}

  void start();

  void load(std::shared_ptr<const compiled_code> code, callback<std::shared_ptr<loaded_code>> done);
  /// For an unload, or another driver call that may wait for the device. A lost device drops it.
  void put_off(std::function<void()> call);

  bool wants_turn() const { return wants_turn_; }
  /// Only a load is worth holding launches back for.
  bool has_load() const { return has_load_; }
  bool has_turn() const { return has_turn_; }
  /// For all that waits.
  void take_turn();

  /// Fails every load, present and future, with the first such cause.
  void refuse(const error& cause);

  /// Runs what was put off, and ends the thread.
  void stop();

private:
  struct waiting_load {
    std::shared_ptr<const compiled_code> code;
    callback<std::shared_ptr<loaded_code>> done;
  };

  std::vector<waiting_load> take_loads();
  void run_put_off();

  context& gpu_;
  cancel_watch& cancels_;
  std::function<void()> wake_;

  std::mutex mutex_;
  std::vector<waiting_load> loads_;
  std::vector<std::function<void()>> put_off_;
  std::optional<error> refusal_;
  // The engine polls these without the lock.
  std::atomic<bool> wants_turn_ = false;
  std::atomic<bool> has_load_ = false;
  std::atomic<bool> has_turn_ = false;

  job_thread thread_{"gb-cuda-modules"};
};

} // namespace gpubridge::gpu::cuda
