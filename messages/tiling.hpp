#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include <gpubridge/bytes.hpp>

#include "messages/npy_header.hpp"

/// The geometry of turning an array from Fortran order into C order, one box at a time.
namespace gpubridge {

/// C order keeps the last axis adjacent, and Fortran order the first.
enum class axis_order : std::uint8_t { c, fortran };

/// A box within an array, counted in elements.
struct tile {
  array_shape origin;
  array_shape lengths;
};

std::uint64_t volume(const array_shape& lengths);

/// Cuts an array that is not empty into tiles whose elements lie in long runs in both orders.
class tiling {
public:
  /// A tile has at most `tile_elements`, and Fortran-order runs of about `run_elements` or more.
  tiling(array_shape shape, std::uint64_t tile_elements, std::uint64_t run_elements);

  std::uint64_t count() const;
  tile at(std::uint64_t index) const;

  /// Whether the tiles, one after the other, are the array in C order.
  bool follows_c_order() const;

  const array_shape& shape() const { return shape_; }

private:
  void grow(axis_order order, std::uint64_t max_elements);
  std::uint64_t count_along(std::size_t axis) const;

  array_shape shape_;
  array_shape lengths_;
};

/// The largest tile that is the elements from `first` on in C order, and at most `count` of them.
tile leading_tile(const array_shape& shape, std::uint64_t first, std::uint64_t count);

/// Calls `visit(first, count)` for each run of a tile's elements that are adjacent in the array
/// when it is laid out in `order`, from first to last or until one fails.
result<void> for_each_run(const array_shape& shape, const tile& part, axis_order order,
                          const std::function<result<void>(std::uint64_t, std::uint64_t)>& visit);

/// Fills `to` with a tile, in C order, of an array that is stored in Fortran order. `read` gives
/// the array's bytes from an offset on. `scratch` is made as large as `to`.
result<void>
read_fortran_tile(const array_shape& shape, const tile& part,
                  const std::function<result<void>(std::uint64_t, std::span<std::byte>)>& read,
                  bytes& scratch, std::span<std::byte> to);

} // namespace gpubridge
