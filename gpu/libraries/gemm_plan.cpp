#include "gpu/libraries/gemm_plan.hpp"

#include <algorithm>
#include <limits>

#include <fmt/core.h>

namespace gpubridge::gpu::libraries {

namespace {

/// Of a size and of the distance between rows, which BLAS takes as an `int`.
constexpr std::uint64_t max_count = std::numeric_limits<int>::max();

/// As the caller has described one of the three.
struct layout {
  char name;
  dtype type;
  transpose taken;
  std::uint64_t rows;
  std::uint64_t columns;
  std::uint64_t leading;
  std::uint64_t stride;
};

tl::unexpected<error> refuse(errc code, const std::string& reason) {
  return fail(code, "cannot run gemm: " + reason);
}

/// From the first element of a matrix to its last.
std::uint64_t span_of(const layout& stored) {
  return stored.rows == 0 || stored.columns == 0
             ? 0
             : ((stored.rows - 1) * stored.leading) + stored.columns;
}

/// With the rows and columns that are stored, and no distance left open.
result<layout> as_stored(layout given) {
  if (given.taken > transpose::conjugate) {
    return refuse(errc::invalid_argument,
                  fmt::format("{} has an unknown kind of transposition", given.name));
  }
  if (given.taken != transpose::no) {
    std::swap(given.rows, given.columns);
  }
  if (given.leading == gemm_shape::packed) {
    given.leading = given.columns;
  }
  if (given.leading < given.columns || given.leading > max_count) {
    return refuse(errc::invalid_argument,
                  fmt::format("the rows of {} must be from {} to {} elements apart, not {}",
                              given.name, given.columns, max_count, given.leading));
  }
  if (given.stride == gemm_shape::packed) {
    given.stride = given.rows * given.leading;
  }
  return given;
}

result<matrices> place(const layout& stored, std::uint64_t batch, const native_argument& buffer) {
  const auto held = buffer.size_bytes / size_of(stored.type);
  const auto span = batch == 0 ? 0 : span_of(stored);
  const auto stride = span == 0 || batch == 1 ? 0 : stored.stride;
  if (span > held || (stride != 0 && batch - 1 > (held - span) / stride)) {
    const auto others =
        batch == 1 ? "" : fmt::format(", {} times and {} apart", batch, stored.stride);
    return refuse(errc::out_of_range,
                  fmt::format("{} has {} rows of {} that are {} apart{}, but its buffer has only "
                              "{} elements",
                              stored.name, stored.rows, stored.columns, stored.leading, others,
                              held));
  }
  const bool is_plain = stored.taken == transpose::conjugate && !is_complex(stored.type);
  return matrices{static_cast<std::byte*>(buffer.data), stored.type,
                  is_plain ? transpose::yes : stored.taken,
                  std::max(static_cast<int>(stored.leading), 1), static_cast<std::int64_t>(stride)};
}

/// They may follow each other, or lie side by side within the rows of a wider matrix.
bool are_results_apart(const gemm_plan& plan) {
  const auto& c = plan.c;
  return plan.is_empty() || plan.batch == 1 ||
         c.stride >= (std::int64_t{plan.m - 1} * c.leading) + plan.n ||
         (c.stride >= plan.n && (c.stride * (plan.batch - 1)) + plan.n <= c.leading);
}

template <class T>
T value_of(const native_argument& given) {
  return detail::native_traits<T>::from(given);
}

} // namespace

std::byte* matrices::at(std::int64_t matrix, std::int64_t row, std::int64_t column) const {
  if (taken != transpose::no) {
    std::swap(row, column);
  }
  return data + (((matrix * stride) + (row * leading) + column) * size_of(type));
}

std::vector<native_parameter> gemm_parameters(gemm_types types) {
  using role = native_parameter::role;
  const auto buffer_of = [](role use, dtype type) {
    const auto size = static_cast<std::uint32_t>(size_of(type));
    return native_parameter{use, type, size, size};
  };
  return {
      buffer_of(role::read_buffer, types.factors),    buffer_of(role::read_buffer, types.factors),
      buffer_of(role::written_buffer, types.product), detail::native_traits<gemm_shape>::parameter,
      detail::native_traits<double>::parameter,       detail::native_traits<double>::parameter};
}

result<gemm_plan> plan_gemm(gemm_types types, std::span<const native_argument> arguments) {
  const auto shape = value_of<gemm_shape>(arguments[3]);
  if (const auto largest = std::max({shape.m, shape.n, shape.k, shape.batch});
      largest > max_count) {
    return refuse(errc::invalid_argument,
                  fmt::format("m, n, k and batch are at most {}, not {}", max_count, largest));
  }
  gemm_plan plan{static_cast<int>(shape.m),      static_cast<int>(shape.n),
                 static_cast<int>(shape.k),      static_cast<int>(shape.batch),
                 value_of<double>(arguments[4]), value_of<double>(arguments[5])};
  const std::array<std::pair<layout, matrices*>, 3> all{{
      {{'A', types.factors, shape.transpose_a, shape.m, shape.k, shape.lda, shape.stride_a},
       &plan.a},
      {{'B', types.factors, shape.transpose_b, shape.k, shape.n, shape.ldb, shape.stride_b},
       &plan.b},
      {{'C', types.product, transpose::no, shape.m, shape.n, shape.ldc, shape.stride_c}, &plan.c},
  }};
  for (auto buffer = arguments.begin(); const auto& [given, target] : all) {
    const auto placed = as_stored(given).and_then(
        [&](const layout& stored) { return place(stored, shape.batch, *buffer++); });
    if (!placed) {
      return fail(placed.error());
    }
    *target = *placed;
  }
  if (!are_results_apart(plan)) {
    return refuse(
        errc::invalid_argument,
        fmt::format("the results of the batch overlap, as they are only {} elements apart",
                    plan.c.stride));
  }
  return plan;
}

} // namespace gpubridge::gpu::libraries
