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

void module_loader::unload(CUmodule handle, std::shared_ptr<const compiled_code> image) {
  {
    const std::lock_guard lock(mutex_);
    unused_.push_back({handle, std::move(image)});
    wants_turn_ = true;
  }
  wake_();
}

std::vector<module_loader::waiting_load> module_loader::take_loads() {
  const std::lock_guard lock(mutex_);
  has_load_ = false;
  wants_turn_ = !unused_.empty();
  return std::exchange(loads_, {});
}

void module_loader::take_turn() {
  has_turn_ = true;
  cancels_.stop_clock();
  thread_.post([this] { unload_unused(); });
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

void module_loader::unload_unused() {
  std::unique_lock lock(mutex_);
  const auto unused = std::exchange(unused_, {});
  wants_turn_ = !loads_.empty();
  lock.unlock();
  for (const unused_module& each : unused) {
    if (!gpu_.lost()) {
      gpu_.api().cuModuleUnload(each.handle);
    }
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
  thread_.post([this] { unload_unused(); });
  thread_.stop();
}

} // namespace gpubridge::gpu::cuda
