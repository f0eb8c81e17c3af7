#pragma once

#include <cstdint>
#include <functional>

namespace gpubridge::actors {

struct shortage {
  std::uint64_t size_bytes = 0;
  /// How often room has been made for it already.
  unsigned attempt = 0;
  /// It is for `grain_needs::reserved_bytes`, not for an allocation.
  bool is_reservation = false;
};

/// Has idle grains leave one device. `done` runs on some thread, and hears whether it is worth
/// trying again.
using eviction_hook = std::function<void(shortage, std::function<void(bool)> done)>;

} // namespace gpubridge::actors
