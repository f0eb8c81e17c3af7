#include "actors/device/memory_account.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "gpu/memory/margins.hpp"
#include "os/ids.hpp"

namespace gpubridge::actors {

namespace {

/// About what the records of one buffer take of the node's own memory.
constexpr std::uint64_t bookkeeping_bytes = 768;

} // namespace

/// Taken before the device is asked, so that requests under way cannot pass the quota together.
class memory_account::charge : public gpu::resource {
public:
  charge(std::shared_ptr<balance> owner, std::uint64_t size_bytes, std::uint64_t cost_bytes)
      : owner_(std::move(owner)), size_bytes_(size_bytes), cost_bytes_(cost_bytes) {
    owner_->counted_bytes += cost_bytes_;
    total_bytes_ = owner_->bytes += size_bytes_;
    ++owner_->buffers;
  }

  ~charge() override {
    memory_.reset();
    owner_->counted_bytes -= cost_bytes_;
    owner_->bytes -= size_bytes_;
    --owner_->buffers;
  }

  gpu::memory* cover(std::shared_ptr<gpu::memory> memory) {
    for (auto peak = owner_->peak_bytes.load();
         peak < total_bytes_ && !owner_->peak_bytes.compare_exchange_weak(peak, total_bytes_);) {
    }
    memory_ = std::move(memory);
    return memory_.get();
  }

private:
  std::shared_ptr<balance> owner_;
  std::uint64_t size_bytes_;
  std::uint64_t cost_bytes_;
  std::uint64_t total_bytes_;
  std::shared_ptr<gpu::memory> memory_;
};

memory_account::memory_account(gpu::device& device, std::uint64_t quota_bytes, bool is_guarded)
    : device_(device), owner_{os::next_id(), is_guarded}, quota_bytes_(quota_bytes) {}

std::uint64_t memory_account::cost_of(std::uint64_t size_bytes) const {
  return size_bytes > device_.info().memory_bytes
             ? size_bytes
             : gpu::counted_bytes(size_bytes,
                                  device_.footprint_bytes(owner_, size_bytes) + bookkeeping_bytes);
}

std::uint64_t memory_account::bound_bytes() const {
  return std::min(quota_bytes_ != 0 ? quota_bytes_ : UINT64_MAX, device_.info().memory_bytes);
}

std::uint64_t memory_account::max_buffers() const {
  return bound_bytes() / bookkeeping_bytes;
}

void memory_account::allocate(std::uint64_t size_bytes,
                              gpu::callback<std::shared_ptr<gpu::memory>> done) {
  const auto cost_bytes = cost_of(size_bytes);
  if (const auto left = quota_bytes_ - balance_->counted_bytes;
      quota_bytes_ != 0 && cost_bytes > left) {
    const auto remark = cost_bytes > size_bytes ? fmt::format(", which cost {}", cost_bytes) : "";
    done(fail(errc::out_of_memory,
              fmt::format("cannot allocate {} bytes{}: this client has {} bytes "
                          "free of its quota client_memory_bytes of {}",
                          size_bytes, remark, left, quota_bytes_)));
    return;
  }
  if (size_bytes >
      device_.info().memory_bytes) { // Refused, and must not show in the balance meanwhile.
    device_.allocate_for(owner_, size_bytes, std::move(done));
    return;
  }
  device_.allocate_for(
      owner_, size_bytes,
      [held = std::make_shared<charge>(balance_, size_bytes, cost_bytes),
       done = std::move(done)](result<std::shared_ptr<gpu::memory>> memory) mutable {
        auto taken = std::exchange(held, nullptr);
        if (memory) {
          memory = std::shared_ptr<gpu::memory>(taken, taken->cover(std::move(*memory)));
        }
        taken.reset();
        done(std::move(memory));
      });
}

memory_statistics memory_account::statistics() const {
  const auto usage = device_.usage();
  return {usage.free_bytes,  usage.pooled_bytes,   balance_->bytes,
          balance_->buffers, balance_->peak_bytes, quota_bytes_};
}

} // namespace gpubridge::actors
