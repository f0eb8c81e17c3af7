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

/// The same for the blocks that were taken while the stream was stuck.
constexpr std::uint64_t aside_share_divisor = 64;

constexpr std::size_t max_spares = 64;
constexpr std::uint64_t max_small_bytes = std::uint64_t{256} << 10U;

/// What the pool's stream may take while kernels run, before it counts as stuck behind one.
constexpr std::chrono::milliseconds stream_patience{10};

margins margins_of(memory_pool::request wanted) {
  return margins_for(wanted.size_bytes, wanted.owner.is_guarded);
}

std::uint64_t padded(memory_pool::request wanted) {
  return margins_of(wanted).around(wanted.size_bytes);
}

/// Guarded memory has a client that acts for many owners.
std::uint64_t sole_user_of(memory_owner owner) {
  return owner.is_guarded ? 0 : owner.client;
}

} // namespace

class memory_pool::block final : public device_memory {
public:
  block(memory_pool& pool, range held, request made_for)
      : pool_(pool), held_(held), made_for_(made_for),
        address_(held.address + margins_of(made_for).before_bytes) {
    pool_.used_bytes_ += held_.padded_bytes;
    uncleared =
        uncleared_block{held.address, held.padded_bytes,
                        held.sole_user != 0 && held.sole_user == sole_user_of(made_for.owner)};
  }

  // Operations hold a block until they have ended, so no stream has to be waited for.
  ~block() override {
    const bool is_private = !is_shared() && (!uncleared || uncleared->holds_own_data);
    held_.sole_user = is_private ? sole_user_of(made_for_.owner) : 0;
    pool_.give_back(held_,
                    made_for_.size_bytes <= max_small_bytes ||
                        (is_for_overwrite_ && held_.sole_user != 0),
                    made_for_.owner.client);
  }

  std::uint64_t size_bytes() const override { return made_for_.size_bytes; }
  std::uint64_t address() const override { return address_; }
  bool is_guarded() const override { return made_for_.owner.is_guarded; }
  void expect_overwrite() override { is_for_overwrite_ = uncleared->expects_overwrite = true; }

private:
  memory_pool& pool_;
  range held_;
  request made_for_;
  CUdeviceptr address_;
  bool is_for_overwrite_ = false;
};

memory_pool::~memory_pool() {
  release_spares();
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
      trim_if_owed();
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
  return !gpu_.lost() && source_->reserved_bytes().map([&](std::uint64_t size_bytes) {
    reserved_bytes_ = size_bytes + (aside_ ? aside_->reserved_bytes().value_or(0) : 0);
  });
}

void memory_pool::allocate(memory_owner owner, std::uint64_t size_bytes,
                           callback<std::shared_ptr<memory>> done) {
  const request wanted{size_bytes, owner};
  if (const auto spare = take_spare(wanted)) {
    done(std::make_shared<block>(*this, *spare, wanted));
    return;
  }
  thread_.request<std::shared_ptr<memory>>([this, wanted] { return take_new(wanted); },
                                           std::move(done));
}

std::optional<memory_pool::range> memory_pool::take_spare(request wanted) {
  if (wanted.size_bytes > gpu_.info().memory_bytes || gpu_.lost()) {
    return std::nullopt;
  }
  const std::uint64_t padded_bytes = padded(wanted);
  const auto fits = [&](const range& spare) { return spare.padded_bytes == padded_bytes; };
  const std::lock_guard lock(mutex_);
  auto found = std::ranges::find_if(spares_, [&](const range& spare) {
    return fits(spare) && spare.sole_user == sole_user_of(wanted.owner);
  });
  if (found == spares_.end()) {
    found = std::ranges::find_if(spares_, fits);
  }
  if (found == spares_.end()) {
    return std::nullopt;
  }
  const range taken = *found;
  spares_.erase(found);
  spare_bytes_ -= padded_bytes;
  return taken;
}

result<std::shared_ptr<memory>> memory_pool::take_new(request wanted) {
  const std::uint64_t total_bytes = gpu_.info().memory_bytes;
  range fresh{.padded_bytes = padded(wanted)};
  const CUresult status =
      wanted.size_bytes > total_bytes ? CUDA_ERROR_OUT_OF_MEMORY : reserve(fresh);
  if (gpu_.lost()) {
    return fail(gpu_.cause_of_loss());
  }
  if (status != CUDA_SUCCESS) {
    measure();
    return gpu_.failure(status,
                        fmt::format("allocate {} bytes ({} of {} bytes free)", wanted.size_bytes,
                                    last_usage().free_bytes, total_bytes));
  }
  measure_pool();
  return std::make_shared<block>(*this, fresh, wanted);
}

CUresult memory_pool::reserve(range& wanted) {
  CUresult status = take_ready(wanted);
  if (status == CUDA_ERROR_OUT_OF_MEMORY && release_spares()) {
    status = take_ready(wanted);
  }
  // That frees the blocks that it keeps, if it must.
  return status == CUDA_ERROR_OUT_OF_MEMORY && aside_ ? take_aside(wanted) : status;
}

/// The block is ready for any stream, unless the device is lost.
CUresult memory_pool::take_ready(range& wanted) {
  const bool was_stuck = is_stuck_ && !await_stream(true);
  if (was_stuck && take_aside(wanted) == CUDA_SUCCESS) {
    return CUDA_SUCCESS;
  }
  range ordered{.padded_bytes = wanted.padded_bytes, .source = source_.get()};
  const CUresult status = source_->take(ordered.address, ordered.padded_bytes, stream_);
  if (status != CUDA_SUCCESS) {
    return status;
  }
  if (!was_stuck && !await_stream(true) && take_aside(wanted) == CUDA_SUCCESS) {
    release({&ordered, 1});
    return CUDA_SUCCESS;
  }
  if (is_stuck_) {
    await_stream(false);
  }
  wanted = ordered;
  return CUDA_SUCCESS;
}

CUresult memory_pool::take_aside(range& wanted) {
  if (gpu_.lost()) {
    return CUDA_ERROR_UNKNOWN;
  }
  if (!aside_) {
    aside_ = open_block_cache(gpu_);
  }
  wanted.source = aside_.get();
  return aside_->take(wanted.address, wanted.padded_bytes, stream_);
}

void memory_pool::give_back(range freed, bool is_spare, std::uint64_t client) {
  const std::uint64_t max_spare_bytes = gpu_.info().memory_bytes / kept_share_divisor;
  const std::lock_guard lock(mutex_);
  const bool is_collecting = !freed_.empty();
  used_bytes_ -= freed.padded_bytes;
  if (is_spare && freed.padded_bytes <= max_spare_bytes) {
    spares_.push_back(freed);
    spare_bytes_ += freed.padded_bytes;
  } else {
    freed_.push_back(freed);
  }
  for (; spares_.size() > max_spares || spare_bytes_ > max_spare_bytes; spares_.pop_front()) {
    spare_bytes_ -= freed_.emplace_back(spares_.front()).padded_bytes;
  }
  if (std::ranges::count(departed_, client) != 0) {
    trim();
  } else if (!is_collecting && !freed_.empty()) {
    thread_.post([this] { collect_freed(); });
  }
}

void memory_pool::collect_freed() {
  std::unique_lock lock(mutex_);
  const auto freed = std::exchange(freed_, {});
  lock.unlock();
  release(freed);
}

void memory_pool::release(std::span<const range> unused) {
  if (unused.empty() || gpu_.lost()) {
    return;
  }
  for (const range& each : unused) {
    if (!gpu_.check(each.source->give_back(each.address, stream_), "free memory") && gpu_.lost()) {
      return;
    }
  }
  if (aside_) {
    aside_->trim_to(gpu_.info().memory_bytes / aside_share_divisor);
  }
  is_trim_owed_ = true;
  trim_if_owed();
}

void memory_pool::trim_if_owed() {
  // A trim passes over a free that the host has not seen complete. cuda.h promises that of a
  // synchronisation and not of a query; after the query, one returns at once.
  if (is_trim_owed_ && await_stream(true) &&
      gpu_.check(gpu_.api().cuStreamSynchronize(stream_), "free memory")) {
    is_trim_owed_ = false;
    source_->trim_to(used_bytes_ + gpu_.info().memory_bytes / kept_share_divisor);
    measure_pool();
  }
}

void memory_pool::forget(std::uint64_t client) {
  constexpr std::size_t max_departed = 64;
  if (const std::lock_guard lock(mutex_); client != 0) {
    departed_.push_front(client);
    departed_.resize(std::min(departed_.size(), max_departed));
  }
  trim();
}

void memory_pool::trim() {
  thread_.post([this] {
    release_spares();
    trim_if_owed();
    if (!gpu_.lost()) {
      source_->trim_to(0);
      if (aside_) {
        aside_->trim_to(0);
      }
      measure_pool();
    }
  });
}

bool memory_pool::release_spares() {
  std::unique_lock lock(mutex_);
  std::vector<range> all = std::exchange(freed_, {});
  all.insert(all.end(), spares_.begin(), spares_.end());
  spares_.clear();
  spare_bytes_ = 0;
  lock.unlock();
  release(all);
  return !all.empty();
}

bool memory_pool::await_stream(bool may_give_up) {
  const auto deadline = std::chrono::steady_clock::now() + stream_patience;
  const backoff pace;
  while (!gpu_.lost()) {
    const CUresult status = gpu_.api().cuStreamQuery(stream_);
    if (status == CUDA_SUCCESS) {
      is_stuck_ = false;
      return true;
    }
    if (status != CUDA_ERROR_NOT_READY) {
      gpu_.lose(status);
    } else if (may_give_up && gpu_.launches_in_flight() > 0 &&
               (is_stuck_ || std::chrono::steady_clock::now() > deadline)) {
      is_stuck_ = true;
      return false;
    }
    std::this_thread::sleep_for(pace.pause());
  }
  return false;
}

} // namespace gpubridge::gpu::cuda
