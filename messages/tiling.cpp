#include "messages/tiling.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

namespace gpubridge {

namespace {

/// The axes, from the one whose elements are adjacent to the one whose are farthest apart.
std::vector<std::size_t> innermost_first(std::size_t dimensions, axis_order order) {
  std::vector<std::size_t> axes(dimensions);
  std::iota(axes.begin(), axes.end(), 0);
  if (order == axis_order::c) {
    std::ranges::reverse(axes);
  }
  return axes;
}

array_shape strides_of(const array_shape& shape, axis_order order) {
  array_shape strides(shape.size());
  std::uint64_t stride = 1;
  for (const auto axis : innermost_first(shape.size(), order)) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

struct copy_axis {
  std::size_t length;
  std::size_t from_stride_bytes;
  std::size_t to_stride_bytes;
};

/// Nested loops, with the first axis innermost.
template <std::size_t ElementBytes>
void copy_in_loops(std::span<const copy_axis> axes, const std::byte* from, std::byte* to) {
  const auto [length, from_stride, to_stride] = axes.back();
  if (axes.size() > 1) {
    for (std::size_t index = 0; index < length; ++index) {
      copy_in_loops<ElementBytes>(axes.first(axes.size() - 1), from + index * from_stride,
                                  to + index * to_stride);
    }
  } else if (from_stride == ElementBytes && to_stride == ElementBytes) {
    std::memcpy(to, from, length * ElementBytes);
  } else {
    for (std::size_t index = 0; index < length; ++index) {
      std::memcpy(to + index * to_stride, from + index * from_stride, ElementBytes);
    }
  }
}

/// Walks the first axis innermost, unless it is too short to pay for its loop.
template <std::size_t ElementBytes>
void copy_block(std::span<copy_axis> axes, const std::byte* from, std::byte* to) {
  constexpr std::size_t worthwhile_length = 16;
  if (axes.front().length < worthwhile_length) {
    std::ranges::sort(axes, std::greater(), &copy_axis::length);
  }
  copy_in_loops<ElementBytes>(axes, from, to);
}

constexpr std::size_t staging_bytes = 16 * 1024;

/// Goes through a dense copy, so that both arrays are walked along their runs. Stepping across
/// rows whose length is a power of two would evict each cache line before its second use.
template <std::size_t ElementBytes>
void copy_staged(const std::vector<copy_axis>& axes, const std::byte* from, std::byte* to) {
  auto gather = axes;
  auto scatter = axes;
  for (std::size_t axis = 0, stride = ElementBytes; axis < axes.size(); ++axis) {
    gather[axis].to_stride_bytes = stride;
    scatter[axis].from_stride_bytes = stride;
    stride *= axes[axis].length;
  }
  std::ranges::reverse(scatter);
  std::array<std::byte, staging_bytes> staging;
  copy_block<ElementBytes>(gather, from, staging.data());
  copy_block<ElementBytes>(scatter, staging.data(), to);
}

/// Halves the longest axis until the block fits the first-level cache.
template <std::size_t ElementBytes>
void copy_in_halves(std::vector<copy_axis>& axes, std::size_t elements, const std::byte* from,
                    std::byte* to) {
  if (elements * ElementBytes <= staging_bytes) {
    return copy_staged<ElementBytes>(axes, from, to);
  }
  auto& longest = *std::ranges::max_element(axes, {}, &copy_axis::length);
  const std::size_t whole = longest.length;
  const std::size_t first = whole / 2;
  longest.length = first;
  copy_in_halves<ElementBytes>(axes, elements / whole * first, from, to);
  longest.length = whole - first;
  copy_in_halves<ElementBytes>(axes, elements / whole * (whole - first),
                               from + first * longest.from_stride_bytes,
                               to + first * longest.to_stride_bytes);
  longest.length = whole;
}

/// Copies a box from Fortran order to C order.
void transpose(const array_shape& lengths, std::size_t element_bytes,
               std::span<const std::byte> from, std::span<std::byte> to) {
  const auto from_strides = strides_of(lengths, axis_order::fortran);
  const auto to_strides = strides_of(lengths, axis_order::c);
  std::vector<copy_axis> axes;
  axes.reserve(lengths.size());
  for (std::size_t axis = 0; axis < lengths.size(); ++axis) {
    axes.push_back(
        {lengths[axis], from_strides[axis] * element_bytes, to_strides[axis] * element_bytes});
  }
  const auto elements = volume(lengths);
  switch (element_bytes) {
  case 1: return copy_in_halves<1>(axes, elements, from.data(), to.data());
  case 2: return copy_in_halves<2>(axes, elements, from.data(), to.data());
  case 4: return copy_in_halves<4>(axes, elements, from.data(), to.data());
  case 8: return copy_in_halves<8>(axes, elements, from.data(), to.data());
  default: return copy_in_halves<16>(axes, elements, from.data(), to.data());
  }
}

} // namespace

std::uint64_t volume(const array_shape& lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), std::uint64_t{1}, std::multiplies());
}

tiling::tiling(array_shape shape, std::uint64_t tile_elements, std::uint64_t run_elements)
    : shape_(std::move(shape)), lengths_(shape_.size(), 1) {
  grow(axis_order::fortran, run_elements);
  grow(axis_order::c, tile_elements);
}

void tiling::grow(axis_order order, std::uint64_t max_elements) {
  for (const auto axis : innermost_first(shape_.size(), order)) {
    const auto cross_section = volume(lengths_) / lengths_[axis];
    lengths_[axis] = std::clamp(max_elements / cross_section, lengths_[axis], shape_[axis]);
    if (lengths_[axis] < shape_[axis]) {
      return;
    }
  }
}

std::uint64_t tiling::count_along(std::size_t axis) const {
  return (shape_[axis] - 1) / lengths_[axis] + 1;
}

std::uint64_t tiling::count() const {
  std::uint64_t tiles = 1;
  for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
    tiles *= count_along(axis);
  }
  return tiles;
}

tile tiling::at(std::uint64_t index) const {
  tile part{array_shape(shape_.size()), lengths_};
  for (const auto axis : innermost_first(shape_.size(), axis_order::c)) {
    part.origin[axis] = index % count_along(axis) * lengths_[axis];
    part.lengths[axis] = std::min(lengths_[axis], shape_[axis] - part.origin[axis]);
    index /= count_along(axis);
  }
  return part;
}

bool tiling::follows_c_order() const {
  return count() == count_along(0);
}

result<void> for_each_run(const array_shape& shape, const tile& part, axis_order order,
                          const std::function<result<void>(std::uint64_t, std::uint64_t)>& visit) {
  const auto strides = strides_of(shape, order);
  const auto start =
      std::inner_product(strides.begin(), strides.end(), part.origin.begin(), std::uint64_t{0});
  // A run spans the inner axes up to the first that the tile does not cover in full.
  std::uint64_t run_length = 1;
  std::vector<std::size_t> outer_axes;
  for (const auto axis : innermost_first(shape.size(), order)) {
    if (run_length == strides[axis]) {
      run_length *= part.lengths[axis];
    } else {
      outer_axes.push_back(axis);
    }
  }
  const auto runs = volume(part.lengths) / run_length;
  for (std::uint64_t run = 0; run < runs; ++run) {
    auto first = start;
    for (auto rest = run; const auto axis : outer_axes) {
      first += rest % part.lengths[axis] * strides[axis];
      rest /= part.lengths[axis];
    }
    if (auto visited = visit(first, run_length); !visited) {
      return visited;
    }
  }
  return {};
}

tile leading_tile(const array_shape& shape, std::uint64_t first, std::uint64_t count) {
  const auto strides = strides_of(shape, axis_order::c);
  tile part{array_shape(shape.size()), array_shape(shape.size(), 1)};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    part.origin[axis] = first / strides[axis] % shape[axis];
    if (first % strides[axis] == 0 && count >= strides[axis]) {
      part.lengths[axis] = std::min(count / strides[axis], shape[axis] - part.origin[axis]);
    }
  }
  return part;
}

result<void>
read_fortran_tile(const array_shape& shape, const tile& part,
                  const std::function<result<void>(std::uint64_t, std::span<std::byte>)>& read,
                  bytes& scratch, std::span<std::byte> to) {
  const auto element_bytes = to.size() / volume(part.lengths);
  scratch.resize(to.size());
  std::span<std::byte> rest = scratch;
  const auto read_run = [&](std::uint64_t first, std::uint64_t count) {
    const auto run = rest.first(count * element_bytes);
    rest = rest.subspan(run.size());
    return read(first * element_bytes, run);
  };
  return for_each_run(shape, part, axis_order::fortran, read_run).map([&] {
    transpose(part.lengths, element_bytes, scratch, to);
  });
}

} // namespace gpubridge
