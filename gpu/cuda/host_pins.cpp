#include "gpu/cuda/host_pins.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "os/fork.hpp"

namespace gpubridge::gpu::cuda {
namespace {

constexpr std::chrono::seconds retry_pause{30};
constexpr std::size_t pattern_bytes = 8192;

/// It lasts only as long as the context that made it, which it therefore retains.
struct registration {
  CUdevice device = 0;
  CUcontext context = nullptr;
  unsigned users = 0;
};

struct registration_table {
  /// Held across the driver's calls, and so never taken by an engine's thread.
  std::mutex mutex;
  std::map<const os::host_range*, registration> all;
};

/// Unlike `context::check`, this leaves it to the engine to find the device lost.
result<void> check(const context& gpu, CUresult status, std::string_view action) {
  if (status == CUDA_SUCCESS) {
    return {};
  }
  return fail(errc::unsupported,
              fmt::format("the driver cannot {}: {}", action, gpu.api().describe(status)));
}

result<void> join_registration(context& gpu, const os::host_range& range) {
  auto& [mutex, all] = os::per_process<registration_table>();
  const std::lock_guard lock(mutex);
  if (!all.contains(&range)) {
    registration made{gpu.handle()};
    CUresult status = gpu.api().cuDevicePrimaryCtxRetain(&made.context, made.device);
    if (status == CUDA_SUCCESS) {
      status = gpu.api().cuMemHostRegister(range.pages().data(), range.pages().size(),
                                           CU_MEMHOSTREGISTER_PORTABLE);
      if (status != CUDA_SUCCESS) {
        gpu.api().cuDevicePrimaryCtxRelease(made.device);
      }
    }
    if (status != CUDA_SUCCESS) {
      return check(gpu, status, "pin host memory");
    }
    all[&range] = made;
  }
  ++all[&range].users;
  return {};
}

void leave_registration(context& gpu, const std::shared_ptr<os::host_range>& range) {
  auto& [mutex, all] = os::per_process<registration_table>();
  std::unique_lock lock(mutex);
  registration& shared = all.at(range.get());
  if (--shared.users > 0) {
    return;
  }
  if (gpu.api().cuCtxSetCurrent(shared.context) == CUDA_SUCCESS &&
      gpu.api().cuMemHostUnregister(range->pages().data()) == CUDA_SUCCESS) {
    gpu.api().cuDevicePrimaryCtxRelease(shared.device);
    all.erase(range.get());
  } else {
    keep_for_good(range);
  }
  lock.unlock();
  gpu.make_current();
}

} // namespace

host_pins::host_pins(context& gpu, postponer put_off)
    : gpu_(gpu), put_off_(std::move(put_off)),
      watcher_(std::in_place, std::bind_front(&host_pins::on_unused, this)) {}

host_pins::~host_pins() {
  stop();
  for (const auto& [key, each] : pins_) {
    if (each.now == state::pinned && gpu_.lost()) {
      keep_for_good(each.range);
    } else if (each.now == state::pinned) {
      leave_registration(gpu_, each.range);
    }
  }
}

void host_pins::stop() {
  watcher_.reset();
  {
    const std::lock_guard lock(mutex_);
    is_stopped_ = true;
  }
  thread_.reset();
}

host_pins::verdict host_pins::ask(std::span<const std::byte> part) {
  const auto range = os::host_range::find(part);
  const std::lock_guard lock(mutex_);
  if (!range || is_stopped_) {
    return {};
  }
  if (const auto known = pins_.find(range.get()); known != pins_.end()) {
    const pin& found = known->second;
    if (found.now != state::refused || std::chrono::steady_clock::now() < found.retry_time) {
      return {found.now == state::pinned, found.refusal};
    }
    pins_.erase(known);
  }
  if (auto objection = objection_to(*range); !objection.empty()) {
    return {false, std::move(objection)};
  }
  pins_.emplace(range.get(), pin{range});
  if (!thread_) {
    thread_.emplace("gb-cuda-pinning").post([this] { gpu_.adopt_thread(); });
  }
  thread_->post([this, range] { pin_now(*range); });
  return {};
}

std::string host_pins::objection_to(const os::host_range& range) const {
  const auto total_bytes = [&](auto counts) {
    std::size_t total = 0;
    for (const auto& [held, each] : pins_) {
      total += each.now != state::refused && counts(*held) ? held->pages().size() : 0;
    }
    return total;
  };
  const auto is_foreign = [](const os::host_range& each) {
    return each.origin() == os::range_origin::other_process;
  };
  if (is_foreign(range) && total_bytes(is_foreign) + range.pages().size() > max_foreign_bytes) {
    return fmt::format("the limit of {} MiB of other processes' memory is pinned",
                       max_foreign_bytes >> 20U);
  }
  if (total_bytes([](const os::host_range& each) { return !each.is_used(); }) >= max_unused_bytes) {
    return fmt::format("{} MiB or more wait to be unpinned until no kernel runs",
                       max_unused_bytes >> 20U);
  }
  return "";
}

void host_pins::pin_now(const os::host_range& range) {
  // One that was let go meanwhile is not worth it.
  const auto pinned = range.is_used() && !gpu_.lost()
                          ? prove().and_then([&] { return join_registration(gpu_, range); })
                          : fail(errc::cancelled, "");
  {
    const std::lock_guard lock(mutex_);
    pin& own = pins_.at(&range);
    own.now = pinned ? state::pinned : state::refused;
    if (!pinned && pinned.error().code != errc::cancelled) {
      own.refusal = pinned.error().message;
      own.retry_time = std::chrono::steady_clock::now() + retry_pause;
    }
  }
  on_unused(range);
}

void host_pins::on_unused(const os::host_range& range) {
  std::unique_lock lock(mutex_);
  const auto known = pins_.find(&range);
  if (known == pins_.end() || range.is_used()) {
    return;
  }
  if (known->second.now == state::refused) {
    pins_.erase(known);
  } else if (known->second.now == state::pinned && !std::exchange(is_unpinning_due_, true)) {
    lock.unlock();
    put_off_([this] { unpin_unused(); });
  }
}

void host_pins::unpin_unused() {
  std::vector<std::shared_ptr<os::host_range>> unused;
  std::unique_lock lock(mutex_);
  is_unpinning_due_ = false;
  for (auto& [range, each] : pins_) {
    if (each.now == state::pinned && !range->is_used()) {
      each.now = state::changing;
      unused.push_back(each.range);
    }
  }
  for (const auto& range : unused) {
    lock.unlock();
    leave_registration(gpu_, range);
    lock.lock();
    pins_.erase(range.get());
  }
  lock.unlock();
}

result<void> host_pins::pin_pattern() {
  if (pattern_) {
    return {};
  }
  return os::host_range::allocate(2 * pattern_bytes).and_then([&](const auto& use) {
    return join_registration(gpu_, *use).map([&] {
      pattern_ = use;
      const std::lock_guard lock(mutex_);
      pins_.emplace(use.get(), pin{use->shared_from_this(), state::pinned});
    });
  });
}

result<void> host_pins::prove() {
  if (!is_sound_) {
    const auto trial =
        pin_pattern().and_then([&] { return survives_round_trip(pattern_->pages()); });
    if (!trial) {
      return fail(trial.error());
    }
    is_sound_ = *trial;
  }
  if (!*is_sound_) {
    return fail(errc::corrupt, "a pattern in pinned memory did not come back from the GPU intact");
  }
  return {};
}

result<bool> host_pins::survives_round_trip(std::span<std::byte> host) {
  const auto sent = host.first(pattern_bytes);
  const auto back = host.last(pattern_bytes);
  std::ranges::generate(sent, [next = 0U]() mutable { return std::byte(1 + (next++ % 251)); });
  const driver& api = gpu_.api();
  CUdeviceptr scratch = 0;
  CUstream stream = nullptr;
  CUresult status = api.cuMemAlloc(&scratch, pattern_bytes);
  if (status == CUDA_SUCCESS) {
    status = api.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    if (status == CUDA_SUCCESS) {
      status = api.cuMemcpyHtoDAsync(scratch, sent.data(), pattern_bytes, stream);
      if (status == CUDA_SUCCESS) {
        status = api.cuMemcpyDtoHAsync(back.data(), scratch, pattern_bytes, stream);
      }
      const CUresult ended = api.cuStreamSynchronize(stream);
      status = status == CUDA_SUCCESS ? ended : status;
      api.cuStreamDestroy(stream);
    }
    put_off_([&api, scratch] { api.cuMemFree(scratch); });
  }
  return check(gpu_, status, "try pinned memory").map([&] {
    return std::ranges::equal(sent, back);
  });
}

} // namespace gpubridge::gpu::cuda
