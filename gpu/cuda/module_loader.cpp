#include "gpu/cuda/module_loader.hpp"

#include <utility>

#include "gpu/cuda/module.hpp"

namespace gpubridge::gpu::cuda {

void module_loader::start() {
  thread_.post([this] { gpu_.adopt_thread(); });
}

void module_loader::load(std::shared_ptr<const compiled_code> code,
                         callback<std::shared_ptr<loaded_code>> done) {
  std::unique_lock lock(mutex_);
  if (refusal_) {
    lock.unlock();
    done(fail(*refusal_));
    return;
  }
  loads_.push_back({std::move(code), std::move(done)});
  has_load_ = true;
  wants_turn_ = true;
  lock.unlock();
  wake_();
}

void module_loader::put_off(std::function<void()> call) {
  {
    const std::lock_guard lock(mutex_);
    put_off_.push_back(std::move(call));
    wants_turn_ = true;
  }
  wake_();
}

std::vector<module_loader::waiting_load> module_loader::take_loads() {
  const std::lock_guard lock(mutex_);
  has_load_ = false;
  wants_turn_ = !put_off_.empty();
  return std::exchange(loads_, {});
}

void module_loader::take_turn() {
  has_turn_ = true;
  cancels_.stop_clock();
  thread_.post([this] { run_put_off(); });
  for (waiting_load& each : take_loads()) {
    thread_.request<std::shared_ptr<loaded_code>>(
        [this, code = std::move(each.code)] {
          auto loaded = std::make_shared<loaded_module>(gpu_, *this, code);
          return loaded->load().map(
              [&] { return std::shared_ptr<loaded_code>(std::move(loaded)); });
        },
        std::move(each.done));
  }
  thread_.post([this] {
    cancels_.resume_clock();
    has_turn_ = false;
    wake_();
  });
}

void module_loader::run_put_off() {
  // A call may hold the last share of a module, whose unload then follows.
  for (bool had_any = true; had_any;) {
    std::unique_lock lock(mutex_);
    const auto calls = std::exchange(put_off_, {});
    wants_turn_ = !loads_.empty();
    lock.unlock();
    for (const auto& each : calls) {
      if (!gpu_.lost()) {
        each();
      }
    }
    had_any = !calls.empty();
  }
}

void module_loader::refuse(const error& cause) {
  {
    const std::lock_guard lock(mutex_);
    if (refusal_) {
      return;
    }
    refusal_ = cause;
  }
  thread_.refuse(cause);
  for (const waiting_load& each : take_loads()) {
    each.done(fail(cause));
  }
}

void module_loader::stop() {
  thread_.post([this] { run_put_off(); });
  thread_.stop();
}

} // namespace gpubridge::gpu::cuda
