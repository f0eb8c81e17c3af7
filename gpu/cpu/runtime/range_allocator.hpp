#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace gpubridge::gpu::cpu {

/// Hands out ranges of offsets, each from the smallest gap that holds it.
class range_allocator {
public:
  explicit range_allocator(std::uint64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// The size is not zero.
  std::optional<std::uint64_t> take(std::uint64_t size_bytes);
  void give_back(std::uint64_t offset, std::uint64_t size_bytes);

  /// Where the last range ends.
  std::uint64_t extent_bytes() const { return extent_bytes_; }

  /// Calls `visit` with the offset and the size of each free range.
  template <class Visit>
  void for_each_free(Visit visit) const {
    for (const auto& [offset, size_bytes] : gaps_) {
      visit(offset, size_bytes);
    }
    visit(extent_bytes_, capacity_bytes_ - extent_bytes_);
  }

private:
  void add_gap(std::uint64_t offset, std::uint64_t size_bytes);
  void remove_gap(std::uint64_t offset, std::uint64_t size_bytes);

  std::uint64_t capacity_bytes_;
  std::uint64_t extent_bytes_ = 0;
  /// The free ranges below the extent: offset to size, and (size, offset).
  std::map<std::uint64_t, std::uint64_t> gaps_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> gaps_by_size_;
};

} // namespace gpubridge::gpu::cpu
