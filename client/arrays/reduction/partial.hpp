#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <gpubridge/reduction.hpp>

namespace gpubridge::client {

/// The unit of all reductions. Shards and pieces are cut only between tiles.
inline constexpr std::uint64_t tile_bytes = std::uint64_t{256} << 10U;

enum class number_kind : std::uint16_t {
  boolean,
  signed_integer,
  unsigned_integer,
  floating,
  complex
};

/// What tile_kernel.cu writes for one tile.
struct partial {
  /// The sum or the chosen value, widened to 64 bits.
  std::uint64_t bits = 0;
  /// Of a sum of integers, its upper 64 bits. Of a complex one, the imaginary part. Of a value that
  /// was chosen from several tiles, the place of its tile among them.
  std::uint64_t more_bits = 0;
  /// Of the chosen value, within the tile.
  std::uint32_t index = 0;
  /// The type of the values that were reduced, which for a map only its compiler knows.
  number_kind kind = number_kind::boolean;
  std::uint16_t size_bytes = 0;
};

/// The tiles of the largest whole subtree that starts at tile `first` and ends by tile `end`.
std::uint64_t subtree_at(std::uint64_t first, std::uint64_t end);

/// Consecutive tiles that a device has combined: a power of two, which divides the first's place.
struct subtree {
  partial combined;
  std::uint64_t tiles = 1;
};

/// Combines the tiles of an array, given in order. Sums go up a binary tree whose shape depends
/// only on the number of tiles, so it does not matter which device reduced which.
class tile_combiner {
public:
  tile_combiner(dtype element, reduce_op op, bool mapped)
      : element_(element), op_(op), mapped_(mapped) {}

  void add(const subtree& next);
  void add(std::span<const partial> tiles);

  /// An empty array has one tile too.
  result<scalar> finish(std::uint64_t elements) const;

private:
  bool is_sum() const { return op_ == reduce_op::sum || op_ == reduce_op::mean; }
  partial plus(const partial& left, const partial& right) const;
  result<scalar> total_of(std::uint64_t elements) const;
  void choose(const partial& tile);
  scalar chosen_value() const;

  dtype element_;
  reduce_op op_;
  bool mapped_;
  std::uint64_t tiles_ = 0;
  /// The best so far; for a sum, only its type counts.
  partial chosen_;
  std::uint64_t chosen_tile_ = 0;
  /// The sums of the whole subtrees, largest first: one for each set bit of `tiles_`.
  std::vector<partial> subtrees_;
};

} // namespace gpubridge::client
