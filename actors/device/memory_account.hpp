#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "gpu/device.hpp"

namespace gpubridge::actors {

/// Counts one client's buffers on one device, against its quota. A buffer counts until the last
/// operation or adopter lets go of it, on whatever thread. A small one counts as what it
/// costs the node.
class memory_account {
public:
  /// A `quota_bytes` of 0 is none.
  memory_account(gpu::device& device, std::uint64_t quota_bytes, bool is_guarded);
  memory_account(const memory_account&) = delete;
  memory_account& operator=(const memory_account&) = delete;
  ~memory_account() { device_.forget(owner_.client); }

  std::uint64_t client() const { return owner_.client; }

  void allocate(std::uint64_t size_bytes, gpu::callback<std::shared_ptr<gpu::memory>> done);

  memory_statistics statistics() const;

  /// The quota, or else the device's memory.
  std::uint64_t bound_bytes() const;
  /// How many buffers that can hold.
  std::uint64_t max_buffers() const;

private:
  struct balance {
    std::atomic<std::uint64_t> bytes;
    std::atomic<std::uint64_t> counted_bytes;
    std::atomic<std::uint64_t> buffers;
    std::atomic<std::uint64_t> peak_bytes;
  };
  class charge;

  std::uint64_t cost_of(std::uint64_t size_bytes) const;

  gpu::device& device_;
  gpu::memory_owner owner_;
  std::uint64_t quota_bytes_;
  std::shared_ptr<balance> balance_ = std::make_shared<balance>();
};

} // namespace gpubridge::actors
