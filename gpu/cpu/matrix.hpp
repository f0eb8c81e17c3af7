#pragma once

// How a warp holds a matrix, and what the translator asks the runtime to do with such matrices.

#include <array>
#include <cstdint>

#include "gpu/cpu/abi.hpp"

namespace gpubridge::gpu::cpu::abi {

// clang-format off
enum class element : std::uint8_t {
  b1, u4, s4, u8, s8, s32,
  e4m3, e5m2, f16, bf16, tf32, f32, f64,
};
// clang-format on

constexpr unsigned bits_of(element type) {
  constexpr unsigned widths[] = {1, 4, 4, 8, 8, 32, 8, 8, 16, 16, 32, 32, 64};
  return widths[static_cast<std::size_t>(type)];
}

enum class fragment_layout : std::uint8_t {
  /// The operands of `mma` and `wmma`. B counts as its transpose, with a row for each column of D.
  a,
  b,
  accumulator,
  /// As in memory: each lane has the next stretch of the rows, or of the columns.
  row_major,
  column_major,
  /// Volta's `m8n8k4` has four matrices of 8 rows, each in two groups of four lanes.
  quad_rows,
  quad_columns,
  quad_accumulator,
};

/// A matrix in the registers of a warp.
struct fragment {
  std::uint16_t columns = 0;
  std::uint8_t rows = 0;
  element type = element::f16;
  fragment_layout layout = fragment_layout::a;
  /// Of 32 bits, in each lane. Any beyond what the matrix needs repeat it.
  std::uint8_t words = 0;
};

enum class matrix_action : std::uint16_t {
  /// D is A in another layout.
  rearrange,
  multiply_add,
  multiply_add_saturating,
  /// Counts the bits that differ, in place of multiplying.
  xor_add,
};

/// It takes the first row of `block_state::values`. The words of A, B and C follow in a row each,
/// and those of D replace the first rows.
struct matrix_request {
  fragment a{};
  fragment b{};
  fragment c{};
  fragment d{};
  matrix_action action = matrix_action::rearrange;
  rounding mode = rounding::nearest;
  std::uint8_t unused = 0;
};

using matrix_request_words = std::array<std::uint32_t, sizeof(matrix_request) / 4>;

} // namespace gpubridge::gpu::cpu::abi
