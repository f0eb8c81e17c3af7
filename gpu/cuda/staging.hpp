#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "gpu/cuda/context.hpp"
#include "gpu/cuda/direct_reads.hpp"
#include "gpu/cuda/host_pins.hpp"

namespace gpubridge::gpu::cuda {

/// The pinned host memory that transfers pass through, in slots of one size. It is allocated once,
/// because pinning is slow and holds up the device. Only the engine's thread deals out the slots.
///
/// A slot that is queued behind a kernel stays taken for as long as that kernel runs. A reserve
/// is never used that way, so no number of long kernels keeps another stream from transferring.
class staging_area : public resource {
public:
  static constexpr std::size_t slot_bytes = std::size_t{2} << 20U;

  staging_area(context& gpu, host_pins::postponer put_off)
      : gpu_(gpu), pins_(gpu, std::move(put_off)), reads_(gpu) {}
  ~staging_area() override;

  result<void> open();

  /// Null where no slot can be spared.
  std::byte* take(bool behind_kernel);
  void give_back(std::byte* slot) { free_.push_back(slot); }

  /// Whether a slot that is already taken must not be made to wait for a kernel.
  bool reserve_in_use() const { return free_.size() < reserved_slots; }

  // For the transfers that need no slot.
  host_pins& pins() { return pins_; }
  direct_reads& reads() { return reads_; }

private:
  static constexpr std::size_t slots = 16;
  static constexpr std::size_t reserved_slots = 4;

  context& gpu_;
  void* pinned_ = nullptr;
  std::vector<std::byte*> free_;
  host_pins pins_;
  direct_reads reads_;
};

} // namespace gpubridge::gpu::cuda
