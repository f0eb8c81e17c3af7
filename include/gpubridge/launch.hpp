#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace gpubridge {

/// The size of a grid or a block. A 0 fails the launch with `errc::invalid_launch`.
struct extent {
  std::uint32_t x = 1;
  std::uint32_t y = 1;
  std::uint32_t z = 1;

  friend bool operator==(const extent&, const extent&) = default;
};

/// The threads of a launch: a grid of blocks, or a count that the device cuts into blocks.
struct launch_shape {
  extent grid{};
  extent block{};
  std::uint32_t dynamic_shared_bytes = 0;
  /// Where set, it replaces `grid` and `block`.
  std::optional<std::uint64_t> threads{};
  /// The blocks of a thread block cluster, which divide the grid. That takes a GPU of sm_90 or
  /// later. A kernel with `__cluster_dims__` gets its own without asking.
  extent cluster{};
};

/// At least `threads` threads along x, in blocks of the kernel's preferred size. The last block
/// may run past the count, so the kernel checks its index. Zero threads launch nothing.
inline launch_shape over(std::uint64_t threads, std::uint32_t dynamic_shared_bytes = 0) {
  return {.dynamic_shared_bytes = dynamic_shared_bytes, .threads = threads};
}

/// The span within which a tile's pieces of 16 bytes are shuffled in shared memory.
enum class tensor_swizzle : std::uint8_t { none, bytes_32, bytes_64, bytes_128 };

/// How much the L2 cache fetches at once for a tile.
enum class tensor_promotion : std::uint8_t { none, bytes_64, bytes_128, bytes_256 };

/// How a `tensor_map` sees its buffer. Each list starts with the dimension whose elements are
/// adjacent: the columns of a matrix, and then its rows.
struct tensor_layout {
  /// In elements, for 1 to 5 dimensions.
  std::vector<std::uint64_t> sizes;
  /// The sizes of the tile that one copy moves, each at most 256.
  std::vector<std::uint32_t> box;
  /// For each dimension but the first, as multiples of 16. Empty for a tensor without padding.
  std::vector<std::uint64_t> strides_bytes{};
  /// A copy takes every nth element of its box, for an n up to 8. Empty to take them all.
  std::vector<std::uint32_t> steps{};
  tensor_swizzle swizzle = tensor_swizzle::none;
  tensor_promotion promotion = tensor_promotion::none;
  /// Floats outside the tensor read as NaN instead of zero.
  bool fills_with_nan = false;
};

} // namespace gpubridge
