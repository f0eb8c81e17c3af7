// The limits here are those of cuTensorMapEncodeTiled, which would refuse without saying why.

#include "actors/device/tensor_check.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace gpubridge::actors {

namespace {

constexpr std::size_t max_dimensions = 5;
constexpr std::uint64_t max_size = std::uint64_t{1} << 32U;
constexpr std::uint64_t stride_limit_bytes = std::uint64_t{1} << 40U;
constexpr std::uint32_t max_box_size = 256;
constexpr std::uint32_t max_step = 8;
constexpr std::uint64_t alignment = 16;

tl::unexpected<error> invalid(std::string reason) {
  return fail(errc::invalid_argument, std::move(reason));
}

template <class T>
bool are_from_one_to(const std::vector<T>& values, T most) {
  return std::ranges::all_of(values, [&](T each) { return each >= 1 && each <= most; });
}

result<void> check_counts(const tensor_layout& layout) {
  const std::size_t rank = layout.sizes.size();
  if (rank == 0 || rank > max_dimensions) {
    return invalid(fmt::format("it has {} dimensions, and not 1 to {}", rank, max_dimensions));
  }
  if (layout.box.size() != rank || (!layout.steps.empty() && layout.steps.size() != rank) ||
      (!layout.strides_bytes.empty() && layout.strides_bytes.size() != rank - 1)) {
    return invalid(fmt::format(
        "with {0} sizes it needs a box of {0}, and {1} strides and {0} steps "
        "or none, but has {2}, {3} and {4}",
        rank, rank - 1, layout.box.size(), layout.strides_bytes.size(), layout.steps.size()));
  }
  if (!are_from_one_to(layout.sizes, max_size)) {
    return invalid(fmt::format("a size is not between 1 and {}", max_size));
  }
  if (!are_from_one_to(layout.box, max_box_size)) {
    return invalid(fmt::format("a size of its box is not between 1 and {}", max_box_size));
  }
  if (!are_from_one_to(layout.steps, max_step)) {
    return invalid(fmt::format("a step is not between 1 and {}", max_step));
  }
  return {};
}

result<void> check_tile(const tensor_layout& layout, dtype type) {
  if (type == dtype::opaque || type > dtype::bf16) {
    return invalid("its buffer must hold integers or real floats; say which with reinterpret()");
  }
  if (layout.swizzle > tensor_swizzle::bytes_128 ||
      layout.promotion > tensor_promotion::bytes_256) {
    return invalid("its swizzle or its promotion is unknown");
  }
  const std::uint64_t row_bytes = layout.box.front() * size_of(type);
  if (row_bytes % alignment != 0) {
    return invalid(fmt::format("a row of its box has {} bytes, which is no multiple of {}",
                               row_bytes, alignment));
  }
  if (const auto span_bytes = alignment << static_cast<unsigned>(layout.swizzle);
      layout.swizzle != tensor_swizzle::none && row_bytes > span_bytes) {
    return invalid(
        fmt::format("a row of its box has {} bytes, which is more than its swizzle of {}",
                    row_bytes, span_bytes));
  }
  if (layout.fills_with_nan && !is_floating(type)) {
    return invalid(fmt::format("{} has no NaN to fill with", to_string(type)));
  }
  return {};
}

/// Fills in the strides that are missing.
result<void> check_reach(tensor_layout& layout, dtype type, const messages::buffer_range& memory) {
  if (memory.offset % alignment != 0) {
    return invalid(fmt::format("its slice starts at byte {}, which is no multiple of {}",
                               memory.offset, alignment));
  }
  // Wide enough for the largest sizes and strides.
  __extension__ using wide = unsigned __int128;
  wide reach_bytes = wide{layout.sizes.front()} * size_of(type);
  const bool is_dense = layout.strides_bytes.empty();
  for (std::size_t index = 1; index < layout.sizes.size() && reach_bytes <= memory.size_bytes;
       ++index) {
    const auto inner_bytes = static_cast<std::uint64_t>(reach_bytes);
    const std::uint64_t stride =
        is_dense ? layout.strides_bytes.emplace_back(inner_bytes) : layout.strides_bytes[index - 1];
    if (stride % alignment != 0 || stride >= stride_limit_bytes) {
      return invalid(
          fmt::format("a stride of {} bytes is no multiple of {} below 2^40", stride, alignment));
    }
    if (stride < inner_bytes) {
      return invalid(fmt::format("a stride of {} bytes is less than the {} that it steps over",
                                 stride, inner_bytes));
    }
    reach_bytes += wide{layout.sizes[index] - 1} * stride;
  }
  if (reach_bytes > memory.size_bytes) {
    return fail(errc::out_of_range,
                fmt::format("it reaches over at least {} bytes, and its buffer has {}", reach_bytes,
                            memory.size_bytes));
  }
  return {};
}

} // namespace

result<tensor_layout> complete_layout(const messages::tensor_use& tensor,
                                      const messages::buffer_range& memory) {
  tensor_layout layout = tensor.layout;
  return check_counts(layout)
      .and_then([&] { return check_tile(layout, tensor.type); })
      .and_then([&] { return check_reach(layout, tensor.type, memory); })
      .map([&] {
        layout.steps.resize(layout.sizes.size(), 1);
        return std::move(layout);
      });
}

} // namespace gpubridge::actors
