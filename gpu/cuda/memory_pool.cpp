#include "gpu/cuda/memory_pool.hpp"

#include <algorithm>
#include <thread>
#include <vector>

#include <fmt/core.h>

#include "gpu/cuda/backoff.hpp"
#include "gpu/memory/margins.hpp"

namespace gpubridge::gpu::cuda {
namespace {

/// Freed memory beyond this share of the device goes back to the driver, for other processes.
constexpr std::uint64_t kept_share_divisor = 4;

constexpr std::size_t max_spares = 64;
constexpr std::uint64_t max_spare_bytes = std::uint64_t{256} << 10U;

std::uint64_t padded(memory_pool::request wanted) {
  return margins_for(wanted.size_bytes, wanted.is_guarded).around(wanted.size_bytes);
}

} // namespace

CUdeviceptr memory_pool::range::buffer_address() const {
  return address + margins_for(made_for.size_bytes, made_for.is_guarded).before_bytes;
}

class memory_pool::block final : public device_memory {
public:
  block(memory_pool& pool, range held) : pool_(pool), held_(held), address_(held.buffer_address()) {
    pool_.used_bytes_ += held_.padded_bytes;
  }

  // Operations hold a block until they have ended, so no stream has to be waited for.
  ~block() override { pool_.give_back(held_); }

  std::uint64_t size_bytes() const override { return held_.made_for.size_bytes; }
  std::uint64_t address() const override { return address_; }
  bool is_guarded() const override { return held_.made_for.is_guarded; }

private:
  memory_pool& pool_;
  range held_;
  CUdeviceptr address_;
};

memory_pool::~memory_pool() {
  keep_spares(0);
  if (stream_ != nullptr && !gpu_.lost()) {
    gpu_.api().cuStreamDestroy(stream_);
  }
}

result<void> memory_pool::open() {
  auto source = gpu_.has_memory_pools() ? open_driver_pool(gpu_) : open_block_cache(gpu_);
  if (!source) {
    return fail(source.error());
  }
  source_ = std::move(*source);
  return gpu_
      .check(gpu_.api().cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING),
             "create the stream of its memory pool")
      .map([&] { measure(); });
}

memory_usage memory_pool::usage() {
  // Asking the driver takes a current context, and may block. The next caller gets the news.
  if (!measuring_.exchange(true)) {
    thread_.post([this] {
      measuring_ = false;
      measure();
    });
  }
  return last_usage();
}

memory_usage memory_pool::last_usage() const {
  const std::uint64_t used_bytes = used_bytes_;
  const auto unused = [&](std::uint64_t size) { return size - std::min(size, used_bytes); };
  return {.free_bytes = unused(reachable_bytes_), .pooled_bytes = unused(reserved_bytes_)};
}

void memory_pool::measure() {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  if (measure_pool() &&
      gpu_.check(gpu_.api().cuMemGetInfo(&free_bytes, &total_bytes), "measure its free memory")) {
    reachable_bytes_ = reserved_bytes_ + free_bytes;
  }
}

bool memory_pool::measure_pool() {
  return !gpu_.lost() && source_->reserved_bytes().map(
                             [&](std::uint64_t size_bytes) { reserved_bytes_ = size_bytes; });
}

void memory_pool::allocate(memory_owner owner, std::uint64_t size_bytes,
                           callback<std::shared_ptr<memory>> done) {
  const request wanted{size_bytes, owner.is_guarded};
  if (const auto spare = take_spare(wanted)) {
    done(std::make_shared<block>(*this, *spare));
    return;
  }
  thread_.request<std::shared_ptr<memory>>([this, wanted] { return take_new(wanted); },
                                           std::move(done));
}

std::optional<memory_pool::range> memory_pool::take_spare(request wanted) {
  if (wanted.size_bytes > max_spare_bytes || gpu_.lost()) {
    return std::nullopt;
  }
  const std::uint64_t padded_bytes = padded(wanted);
  const std::lock_guard lock(mutex_);
  const auto fitting = std::ranges::find_if(spares_, [&](const range& spare) {
    // Guards are already in place, for one size.
    return spare.made_for.is_guarded == wanted.is_guarded &&
           (wanted.is_guarded ? spare.made_for.size_bytes == wanted.size_bytes
                              : spare.padded_bytes == padded_bytes);
  });
  if (fitting == spares_.end()) {
    return std::nullopt;
  }
  const range taken{fitting->address, padded_bytes, wanted};
  spares_.erase(fitting);
  return taken;
}

result<std::shared_ptr<memory>> memory_pool::take_new(request wanted) {
  const std::uint64_t total_bytes = gpu_.info().memory_bytes;
  range fresh{.padded_bytes = padded(wanted), .made_for = wanted};
  const CUresult status =
      wanted.size_bytes > total_bytes ? CUDA_ERROR_OUT_OF_MEMORY : reserve(fresh);
  if (status != CUDA_SUCCESS) {
    measure();
    return gpu_.failure(status,
                        fmt::format("allocate {} bytes ({} of {} bytes free)", wanted.size_bytes,
                                    last_usage().free_bytes, total_bytes));
  }
  measure_pool();
  std::shared_ptr<memory> taken = std::make_shared<block>(*this, fresh);
  return clear({&fresh, 1}).map([&] { return std::move(taken); });
}

CUresult memory_pool::reserve(range& wanted) {
  const auto attempt = [&] { return source_->take(wanted.address, wanted.padded_bytes, stream_); };
  const CUresult status = attempt();
  return status == CUDA_ERROR_OUT_OF_MEMORY && keep_spares(0) ? attempt() : status;
}

void memory_pool::give_back(range freed) {
  std::unique_lock lock(mutex_);
  freed_.push_back(freed);
  if (freed_.size() == 1) {
    thread_.post([this] { collect_freed(); });
  }
}

void memory_pool::collect_freed() {
  std::unique_lock lock(mutex_);
  const auto freed = std::exchange(freed_, {});
  lock.unlock();
  std::vector<range> kept;
  std::vector<range> unused;
  for (const range& each : freed) {
    used_bytes_ -= each.padded_bytes;
    const bool is_kept = each.made_for.size_bytes <= max_spare_bytes && kept.size() < max_spares;
    (is_kept ? kept : unused).push_back(each);
  }
  release(unused);
  if (kept.empty() || gpu_.lost() || !clear(kept)) {
    release(kept);
    return;
  }
  lock.lock();
  spares_.insert(spares_.end(), kept.begin(), kept.end());
  lock.unlock();
  keep_spares(max_spares);
}

result<void> memory_pool::clear(std::span<const range> dirty) {
  const driver& api = gpu_.api();
  CUresult status = CUDA_SUCCESS;
  const auto put_guard = [&](CUdeviceptr address) {
    if (status == CUDA_SUCCESS) {
      status = api.cuMemcpyHtoDAsync(address, guard_pattern().data(), guard_bytes, stream_);
    }
  };
  for (auto each = dirty.begin(); each != dirty.end() && status == CUDA_SUCCESS; ++each) {
    status = api.cuMemsetD8Async(each->address, 0, each->padded_bytes, stream_);
    if (each->made_for.is_guarded) {
      put_guard(each->buffer_address() - guard_bytes);
      put_guard(each->buffer_address() + each->made_for.size_bytes);
    }
  }
  return gpu_.check(status, "clear memory").and_then([&] { return await_stream(); });
}

void memory_pool::release(std::span<const range> unused) {
  if (unused.empty() || gpu_.lost()) {
    return;
  }
  for (const range& each : unused) {
    if (!gpu_.check(source_->give_back(each.address, stream_), "free memory") && gpu_.lost()) {
      return;
    }
  }
  // A trim passes over a free that the host has not seen complete. cuda.h promises that of a
  // synchronisation and not of a query; after the query, one returns at once.
  if (await_stream() && gpu_.check(gpu_.api().cuStreamSynchronize(stream_), "free memory")) {
    source_->trim_to(used_bytes_ + gpu_.info().memory_bytes / kept_share_divisor);
    measure_pool();
  }
}

void memory_pool::trim() {
  thread_.post([this] {
    keep_spares(0);
    if (!gpu_.lost()) {
      source_->trim_to(0);
      measure_pool();
    }
  });
}

bool memory_pool::keep_spares(std::size_t count) {
  std::vector<range> surplus;
  {
    const std::lock_guard lock(mutex_);
    for (; spares_.size() > count; spares_.pop_front()) {
      surplus.push_back(spares_.front());
    }
  }
  release(surplus);
  return !surplus.empty();
}

result<void> memory_pool::await_stream() {
  const backoff pace;
  while (!gpu_.lost()) {
    const CUresult status = gpu_.api().cuStreamQuery(stream_);
    if (status == CUDA_SUCCESS) {
      return {};
    }
    if (status != CUDA_ERROR_NOT_READY) {
      return fail(gpu_.lose(status));
    }
    std::this_thread::sleep_for(pace.pause());
  }
  return fail(gpu_.cause_of_loss());
}

} // namespace gpubridge::gpu::cuda
