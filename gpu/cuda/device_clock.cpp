#include "gpu/cuda/device_clock.hpp"

#include <chrono>
#include <cmath>
#include <utility>

namespace gpubridge::gpu::cuda {
namespace {

/// Up to here a float's steps are 61 ns, well below the resolution of an event.
constexpr float max_anchor_age_ms = 1000;

} // namespace

device_clock::~device_clock() {
  if (gpu_.lost()) {
    return;
  }
  if (anchor_ != nullptr) {
    gpu_.api().cuEventDestroy(anchor_);
  }
  for (CUevent event : spares_) {
    gpu_.api().cuEventDestroy(event);
  }
}

result<CUevent> device_clock::mark(CUstream stream) {
  return gpu_.stock_event(spares_, CU_EVENT_DEFAULT)
      .and_then([&] {
        return gpu_.check(gpu_.api().cuEventRecord(spares_.back(), stream), "record a timed event");
      })
      .map([&] {
        CUevent event = spares_.back();
        spares_.pop_back();
        return event;
      });
}

result<std::int64_t> device_clock::read(CUevent mark) {
  if (anchor_ == nullptr) {
    // Any start would do but zero, as another stream's mark may be earlier and be read later.
    anchor_ = mark;
    anchor_ns_ = std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
    return anchor_ns_;
  }
  spares_.push_back(mark);
  float elapsed_ms = 0;
  if (const CUresult status = gpu_.api().cuEventElapsedTime(&elapsed_ms, anchor_, mark);
      status != CUDA_SUCCESS) {
    return gpu_.failure(status, "read a timed event");
  }
  const std::int64_t reading_ns = anchor_ns_ + std::llround(static_cast<double>(elapsed_ms) * 1e6);
  if (elapsed_ms > max_anchor_age_ms) {
    std::swap(anchor_, spares_.back());
    anchor_ns_ = reading_ns;
  }
  return reading_ns;
}

} // namespace gpubridge::gpu::cuda
