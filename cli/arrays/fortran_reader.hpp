#pragma once

#include <optional>

#include <gpubridge/bytes.hpp>

#include "cli/arrays/input_file.hpp"
#include "messages/tiling.hpp"

namespace gpubridge::cli {

struct reorder_limits {
  /// Reordering holds two tiles in memory.
  std::size_t tile_bytes = std::size_t{32} << 20U;
  /// Shorter reads than this cost more in system calls than a temporary file does.
  std::size_t run_bytes = 4096;
};

/// Reads an array that is stored in Fortran order as if it were in C order, in bounded memory and
/// in time that is linear in its size.
///
/// Where a tile holds enough whole rows, each is read, transposed and handed out. Longer rows
/// would take a pass over the file for every few of them, so such an array is first rewritten,
/// tile by tile, into an unnamed file under TMPDIR or /var/tmp.
class fortran_reader {
public:
  /// The array starts at the position of `file`, and is not empty.
  static result<fortran_reader> open(input_file file, std::size_t element_bytes,
                                     const array_shape& shape, const reorder_limits& limits);

  /// Fills `to`, or as much of it as the array has left, and returns the count.
  result<std::size_t> read(std::span<std::byte> to);

private:
  fortran_reader(input_file file, std::size_t element_bytes, tiling tiles)
      : file_(std::move(file)), data_start_(file_.position()), element_bytes_(element_bytes),
        tiles_(std::move(tiles)) {}

  result<void> load(const tile& part);
  result<void> rewrite();

  input_file file_;
  std::uint64_t data_start_;
  std::size_t element_bytes_;
  tiling tiles_;
  std::uint64_t next_tile_ = 0;
  bytes stored_;
  bytes transposed_;
  std::size_t handed_out_ = 0;
  /// The temporary file, while it is still to be written, and afterwards.
  os::unique_fd reserved_;
  std::optional<input_file> rewritten_;
};

} // namespace gpubridge::cli
