#pragma once

#include <cstddef>
#include <vector>

#include "gpu/cuda/context.hpp"

namespace gpubridge::gpu::cuda {

/// The pinned host memory that transfers pass through, in slots of one size. It is allocated once,
/// because pinning is slow and holds up the device. Only the engine's thread deals out the slots.
///
/// A slot that is queued behind a kernel stays taken for as long as that kernel runs. A reserve
/// is never used that way, so no number of long kernels keeps another stream from transferring.
class staging_area : public resource {
public:
  static constexpr std::size_t slot_bytes = std::size_t{2} << 20U;

  explicit staging_area(context& gpu) : gpu_(gpu) {}
  ~staging_area() override;

  result<void> open();

  /// Null where no slot can be spared.
  std::byte* take(bool behind_kernel);
  void give_back(std::byte* slot) { free_.push_back(slot); }

  /// Whether a slot that is already taken must not be made to wait for a kernel.
  bool reserve_in_use() const { return free_.size() < reserved_slots; }

private:
  static constexpr std::size_t slots = 16;
  static constexpr std::size_t reserved_slots = 4;

  context& gpu_;
  void* pinned_ = nullptr;
  std::vector<std::byte*> free_;
};

} // namespace gpubridge::gpu::cuda
