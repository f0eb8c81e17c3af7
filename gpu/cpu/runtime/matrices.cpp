// The matrix instructions of a warp. Fragments are unpacked into plain matrices, and packed again.

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include <fmt/core.h>

#include "gpu/cpu/matrix.hpp"
#include "gpu/cpu/runtime/floats.hpp"
#include "gpu/cpu/runtime/services.hpp"

namespace gpubridge::gpu::cpu {
namespace {

using abi::element;
using abi::fragment;
using abi::fragment_layout;
using abi::matrix_action;

constexpr unsigned word_bits = 32;
constexpr unsigned tile_rows = 8;

/// The bits of each element, row after row.
using matrix_bits = std::vector<std::uint64_t>;

/// A fragment is a series of tiles of 8 rows. Four lanes share each row, and each has a run of its
/// elements: a register's worth, or two of an accumulator. The tiles of B follow each other along
/// its rows, and all others down the columns.
unsigned index_in_tiles(const fragment& matrix, unsigned lane, unsigned i) {
  const unsigned run = matrix.layout == fragment_layout::accumulator
                           ? 2
                           : std::max(word_bits / bits_of(matrix.type), 1U);
  const unsigned down = matrix.rows / tile_rows;
  const unsigned across = matrix.columns / (4 * run);
  const unsigned tile = i / run % (down * across);
  const bool along_rows = matrix.layout == fragment_layout::b;
  const unsigned row = (along_rows ? tile / across : tile % down) * tile_rows + lane / 4;
  const unsigned column = ((along_rows ? tile % across : tile / down) * 4 + lane % 4) * run;
  return row * matrix.columns + column + i % run;
}

/// Where element `i` of a lane's `count` belongs; past the end for a lane that has no part in it.
unsigned index_of(const fragment& matrix, unsigned lane, unsigned i, unsigned count) {
  const auto at = [&](unsigned row, unsigned column) { return row * matrix.columns + column; };
  const unsigned position = lane * count + i;
  const unsigned quad_row = lane / 4 % 4 * tile_rows + lane / 16 * 4;
  switch (matrix.layout) {
  case fragment_layout::row_major: return position;
  case fragment_layout::column_major:
    return position < at(matrix.rows, 0) ? at(position % matrix.rows, position / matrix.rows)
                                         : position;
  case fragment_layout::quad_rows: return at(quad_row + lane % 4, i);
  case fragment_layout::quad_columns: return at(quad_row + i, lane % 4);
  case fragment_layout::quad_accumulator:
    return at(quad_row + (lane & 1U) + (i & 2U), (i & 5U) + (lane & 2U));
  default: return index_in_tiles(matrix, lane, i);
  }
}

/// Calls `visit(lane, first_bit, index)` for each element. Of repeated ones, the first comes last.
template <class Visit>
void for_each_element(const fragment& matrix, Visit visit) {
  const unsigned bits = bits_of(matrix.type);
  const unsigned count = matrix.words * word_bits / bits;
  // In every layout, the lane and `i` each give bits of their own to the index.
  abi::per_lane<unsigned> starts{};
  for (unsigned lane = 0; lane < abi::warp_size; ++lane) {
    starts[lane] = index_of(matrix, lane, 0, count);
  }
  for (unsigned i = count; i-- > 0;) {
    const unsigned offset = index_of(matrix, 0, i, count);
    for (unsigned lane = 0; lane < abi::warp_size; ++lane) {
      const unsigned index = starts[lane] + offset;
      if (index < unsigned{matrix.rows} * matrix.columns) {
        visit(lane, i * bits, index);
      }
    }
  }
}

matrix_bits unpack(const service_call& call, const fragment& matrix, unsigned first_row) {
  const unsigned bits = bits_of(matrix.type);
  matrix_bits found(std::size_t{matrix.rows} * matrix.columns);
  for_each_element(matrix, [&](unsigned lane, unsigned first_bit, unsigned index) {
    const auto word = [&](unsigned next) -> std::uint64_t {
      return call.argument<std::uint32_t>(lane, first_row + first_bit / word_bits + next);
    };
    found[index] = bits > word_bits
                       ? word(0) | word(1) << word_bits
                       : word(0) >> first_bit % word_bits & ((std::uint64_t{1} << bits) - 1);
  });
  return found;
}

void pack(const service_call& call, const fragment& matrix, const matrix_bits& elements) {
  std::ranges::fill_n(call.block.values.begin(), matrix.words * abi::warp_size * word_bits / 8,
                      std::byte{});
  for_each_element(matrix, [&](unsigned lane, unsigned first_bit, unsigned index) {
    auto bits = elements[index] << first_bit % word_bits;
    for (auto at = first_bit / word_bits * abi::warp_size + lane; bits != 0; at += abi::warp_size) {
      call.set(at, call.get<std::uint32_t>(at) | static_cast<std::uint32_t>(bits));
      bits >>= word_bits;
    }
  });
}

double value_of(element type, std::uint64_t bits) {
  const auto of_half = [](std::uint32_t pattern) {
    return narrow_value(abi::number::half, pattern);
  };
  const auto word = static_cast<std::uint32_t>(bits);
  const auto small = static_cast<int>(word);
  switch (type) {
  case element::s4: return (small ^ 8) - 8;
  case element::s8: return (small ^ 128) - 128;
  case element::s32: return small;
  case element::e4m3:
    // In a half's place, its exponent is biased by 8 more.
    return (small & 0x7f) == 0x7f ? NAN : 256 * of_half((small & 0x80) << 8 | (small & 0x7f) << 7);
  case element::e5m2: return of_half(small << 8);
  case element::f16: return of_half(small);
  case element::bf16: return std::bit_cast<float>(word << 16U);
  case element::tf32: return std::bit_cast<float>(word & 0xffff'e000U);
  case element::f32: return std::bit_cast<float>(word);
  case element::f64: return std::bit_cast<double>(bits);
  default: return word;
  }
}

std::uint64_t bits_of_sum(const abi::matrix_request& request, double sum) {
  using limits = std::numeric_limits<std::int32_t>;
  switch (request.d.type) {
  case element::f16: return narrow_bits(abi::number::half, sum);
  case element::f32: return std::bit_cast<std::uint32_t>(static_cast<float>(sum));
  case element::f64: return std::bit_cast<std::uint64_t>(sum);
  default:
    if (request.action == matrix_action::multiply_add_saturating) {
      sum = std::clamp<double>(sum, limits::min(), limits::max());
    }
    return static_cast<std::uint32_t>(static_cast<std::int64_t>(sum));
  }
}

/// In a double, sums of integers are exact, and so are the products of all but doubles.
double accumulate(const abi::matrix_request& request, const double* a, const double* b,
                  double sum) {
  for (unsigned k = 0; k < request.a.columns; ++k) {
    if (request.d.type == element::f64) {
      sum = std::fma(a[k], b[k], sum);
    } else {
      sum += request.action == matrix_action::xor_add ? std::abs(a[k] - b[k]) : a[k] * b[k];
    }
  }
  return sum;
}

matrix_bits multiply(const service_call& call, const abi::matrix_request& request) {
  unsigned next_row = 1;
  const auto take = [&](const fragment& matrix) {
    const auto elements = unpack(call, matrix, next_row);
    next_row += matrix.words;
    std::vector<double> values(elements.size());
    std::ranges::transform(elements, values.begin(),
                           [&](std::uint64_t bits) { return value_of(matrix.type, bits); });
    return values;
  };
  const auto a = take(request.a);
  const auto b = take(request.b);
  const auto c = take(request.c);
  const std::size_t columns = request.d.columns;
  const std::size_t depth = request.a.columns;
  const bool in_quads = request.a.layout >= fragment_layout::quad_rows;
  matrix_bits d(c.size());
  for (std::size_t i = 0; i < d.size(); ++i) {
    const auto row = i / columns;
    const auto row_of_b = (in_quads ? row - row % tile_rows : 0) + i % columns;
    d[i] = bits_of_sum(request, accumulate(request, &a[row * depth], &b[row_of_b * depth], c[i]));
  }
  return d;
}

} // namespace

std::optional<fault> serve_matrix(const service_call& call) {
  if (call.lanes != ~abi::lane_mask{0}) {
    return fault{first_lane(call.lanes),
                 fmt::format("ran a matrix instruction with {} of the {} threads that it needs "
                             "in a warp",
                             std::popcount(call.lanes), abi::warp_size)};
  }
  const auto request = std::bit_cast<abi::matrix_request>(call.get<abi::matrix_request_words>(0));
  const rounding_scope rounding(request.mode);
  pack(call, request.d,
       request.action == matrix_action::rearrange ? unpack(call, request.a, 1)
                                                  : multiply(call, request));
  return std::nullopt;
}

} // namespace gpubridge::gpu::cpu
