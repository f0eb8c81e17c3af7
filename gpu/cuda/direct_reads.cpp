#include "gpu/cuda/direct_reads.hpp"

#include <algorithm>
#include <chrono>
#include <future>
#include <thread>
#include <vector>

#include "os/log.hpp"

namespace gpubridge::gpu::cuda {
namespace {

constexpr std::chrono::seconds patience{2};

} // namespace

direct_reads::~direct_reads() {
  waiter_.reset();
  if (!gpu_.lost()) {
    spare_.splice(spare_.end(), in_flight_);
    for (const copy& each : spare_) {
      gpu_.api().cuEventDestroy(each.end);
    }
  }
}

bool direct_reads::has_ended(const copy& each) const {
  return each.is_issued && gpu_.api().cuEventQuery(each.end) != CUDA_ERROR_NOT_READY;
}

result<void> direct_reads::stock_spare() {
  // One that has not ended goes to the back, so that a copy that is held up hides no other.
  for (int asked = 0; asked < 2 && spare_.empty() && !in_flight_.empty(); ++asked) {
    auto& place = has_ended(in_flight_.front()) ? spare_ : in_flight_;
    const std::lock_guard lock(mutex_);
    if (gpu_.lost()) {
      return fail(gpu_.cause_of_loss());
    }
    place.splice(place.end(), in_flight_, in_flight_.begin());
  }
  if (!spare_.empty()) {
    return {};
  }
  CUevent event = nullptr;
  return gpu_.check(gpu_.api().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create an event")
      .map([&] { spare_.emplace_back().end = event; });
}

result<void> direct_reads::start(CUstream stream, std::span<std::byte> to, CUdeviceptr from,
                                 const std::shared_ptr<void>& owner) {
  if (auto stocked = stock_spare(); !stocked) {
    return stocked;
  }
  copy& next = spare_.front();
  next.owner = owner;
  next.is_issued = false;
  {
    const std::lock_guard lock(mutex_);
    if (gpu_.lost()) {
      return fail(gpu_.cause_of_loss());
    }
    in_flight_.splice(in_flight_.end(), spare_, spare_.begin());
  }
  const CUresult copied = gpu_.api().cuMemcpyDtoHAsync(to.data(), from, to.size(), stream);
  const CUresult marked =
      copied == CUDA_SUCCESS ? gpu_.api().cuEventRecord(next.end, stream) : CUDA_SUCCESS;
  if (marked != CUDA_SUCCESS) {
    return fail(gpu_.lose(marked));
  }
  next.is_issued = true;
  return gpu_.check(copied, "copy to the host");
}

void direct_reads::await_after_loss() {
  if (const std::lock_guard lock(mutex_); in_flight_.empty()) {
    return;
  }
  const auto deadline = std::chrono::steady_clock::now() + patience;
  auto have_ended = waiter_.emplace("gb-cuda-loss").ask([this, deadline] {
    gpu_.adopt_thread();
    return std::ranges::all_of(in_flight_, [&](const copy& each) {
      while (!has_ended(each)) {
        if (std::chrono::steady_clock::now() >= deadline) {
          return false;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      return true;
    });
  });
  if (have_ended.wait_until(deadline) == std::future_status::ready && have_ended.get()) {
    return;
  }
  os::log_warning(gpu_.info().name + " may still copy to pinned memory, which is therefore kept");
  for (const copy& each : in_flight_) {
    keep_for_good(each.owner.lock());
  }
}

} // namespace gpubridge::gpu::cuda
