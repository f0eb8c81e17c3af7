#include "gpu/libraries/openblas.hpp"

#include <algorithm>
#include <complex>
#include <mutex>

#include "gpu/shared_library.hpp"
#include "os/allotment.hpp"
#include "os/child_process.hpp"
#include "os/float_environment.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::libraries {

namespace {

// The enumerators of cblas.h.
constexpr int row_major = 101;
constexpr int no_transposition = 111;

/// Floats of 16 bits are widened in squares of this side, so three of them take 12 MiB at most.
constexpr int tile_side = 1024;

/// A product takes all the cores anyway. Some builds of the library are not safe for threads, and
/// the others end the process when too many enter at once.
std::mutex& library_mutex() {
  static std::mutex only;
  return only;
}

int code_of(transpose taken) {
  return no_transposition + static_cast<int>(taken);
}

template <class Short>
const std::vector<float>& values_by_bits() {
  static const auto table = [] {
    std::vector<float> values(std::size_t{1} << 16U);
    for (std::size_t bits = 0; bits < values.size(); ++bits) {
      values[bits] =
          static_cast<float>(static_cast<double>(Short{static_cast<std::uint16_t>(bits)}));
    }
    return values;
  }();
  return table;
}

/// A part of one matrix, by its place after the transposition.
struct tile {
  int matrix;
  int row;
  int column;
  int rows;
  int columns;
};

/// Room for a tile as floats, which are stored as in `source`.
matrices scratch_for(const matrices& source, const tile& part, std::vector<float>& room) {
  room.resize(static_cast<std::size_t>(part.rows) * part.columns);
  return {reinterpret_cast<std::byte*>(room.data()), dtype::f32, source.taken,
          std::max(source.taken == transpose::no ? part.columns : part.rows, 1)};
}

/// Calls `visit` with each stored row of a tile, and its place in `room`.
template <class Visit>
void for_each_row(const matrices& source, const tile& part, std::vector<float>& room, Visit visit) {
  const bool is_upright = source.taken == transpose::no;
  const auto length = static_cast<std::size_t>(is_upright ? part.columns : part.rows);
  for (std::size_t row = 0; row * length < room.size(); ++row) {
    auto* const first =
        reinterpret_cast<std::uint16_t*>(source.at(part.matrix, part.row, part.column));
    visit(std::span(first + (row * source.leading), length), &room[row * length]);
  }
}

matrices widen(const matrices& source, const tile& part, std::vector<float>& room) {
  const auto wide = scratch_for(source, part, room);
  const auto& values =
      source.type == dtype::f16 ? values_by_bits<half>() : values_by_bits<bfloat16>();
  for_each_row(source, part, room, [&](std::span<const std::uint16_t> row, float* to) {
    std::ranges::transform(row, to, [&](std::uint16_t bits) { return values[bits]; });
  });
  return wide;
}

void narrow(std::vector<float>& room, const matrices& target, const tile& part) {
  for_each_row(target, part, room, [&](std::span<std::uint16_t> row, const float* from) {
    std::transform(from, from + row.size(), row.begin(), [&](float value) {
      return target.type == dtype::f16 ? half::from(value).bits : bfloat16::from(value).bits;
    });
  });
}

} // namespace

result<openblas::entries> openblas::load() {
  const std::string named(os::variable("GPUBRIDGE_OPENBLAS"));
  entries api;
  const char* (*configuration)() = nullptr;
  int (*threads)() = nullptr;
  void (*set_threads)(int) = nullptr;
  shared_library library({named.empty() ? "libopenblas.so.0" : named});
  library.bind(configuration, "openblas_get_config");
  library.bind(threads, "openblas_get_num_threads");
  library.bind(set_threads, "openblas_set_num_threads");
  library.bind(api.f32, "cblas_sgemm");
  library.bind(api.f64, "cblas_dgemm");
  library.bind(api.c64, "cblas_cgemm");
  library.bind(api.c128, "cblas_zgemm");
  if (!library) {
    return fail(errc::unsupported,
                "gemm on the CPU device needs OpenBLAS, which Debian has in libopenblas0: " +
                    library.problem());
  }
  if (contains(configuration(), "USE64BITINT")) {
    return fail(errc::unsupported, "gemm needs an OpenBLAS with integers of 32 bits, not of 64");
  }
  // It heeds the affinity, but neither a control group's quota nor Slurm's variables.
  set_threads(std::min(threads(), static_cast<int>(os::allotted_cores())));
  return api;
}

result<void> openblas::multiply(const gemm_plan& plan) {
  const os::default_float_environment exact;
  const std::scoped_lock lock(library_mutex());
  if (!api_) {
    const auto loaded = load();
    if (!loaded) {
      return fail(loaded.error());
    }
    api_ = *loaded;
  }
  for (int matrix = 0; matrix < plan.batch; ++matrix) {
    if (size_of(plan.a.type) == 2) {
      multiply_widened(plan, matrix);
    } else {
      multiply_directly(plan, matrix);
    }
  }
  return {};
}

void openblas::multiply_directly(const gemm_plan& plan, int matrix) const {
  const auto run = [&](auto entry, auto alpha, auto beta) {
    entry(row_major, code_of(plan.a.taken), code_of(plan.b.taken), plan.m, plan.n, plan.k, alpha,
          plan.a.at(matrix), plan.a.leading, plan.b.at(matrix), plan.b.leading, beta,
          plan.c.at(matrix), plan.c.leading);
  };
  const std::complex<double> alpha = plan.alpha;
  const std::complex<double> beta = plan.beta;
  const std::complex<float> short_alpha(alpha);
  const std::complex<float> short_beta(beta);
  switch (plan.c.type) {
  case dtype::f64: run(api_->f64, plan.alpha, plan.beta); break;
  case dtype::c64: run(api_->c64, &short_alpha, &short_beta); break;
  case dtype::c128: run(api_->c128, &alpha, &beta); break;
  default: run(api_->f32, short_alpha.real(), short_beta.real());
  }
}

void openblas::multiply_widened(const gemm_plan& plan, int matrix) const {
  std::vector<float> a;
  std::vector<float> b;
  std::vector<float> c;
  const bool is_narrow = plan.c.type != dtype::f32;
  for (int row = 0, rows = 0; row < plan.m; row += rows) {
    rows = std::min(tile_side, plan.m - row);
    for (int column = 0, columns = 0; column < plan.n; column += columns) {
      columns = std::min(tile_side, plan.n - column);
      const tile sums{matrix, row, column, rows, columns};
      gemm_plan part{rows, columns, 0, 1, plan.alpha, plan.beta};
      part.c = is_narrow ? widen(plan.c, sums, c)
                         : matrices{plan.c.at(matrix, row, column), dtype::f32, transpose::no,
                                    plan.c.leading};
      // Even with nothing to add, C is scaled.
      for (int done = 0; done < std::max(plan.k, 1); done += std::max(part.k, 1)) {
        part.k = std::min(tile_side, plan.k - done);
        part.a = widen(plan.a, {matrix, row, done, rows, part.k}, a);
        part.b = widen(plan.b, {matrix, done, column, part.k, columns}, b);
        multiply_directly(part, 0);
        part.beta = 1;
      }
      if (is_narrow) {
        narrow(c, plan.c, sums);
      }
    }
  }
}

} // namespace gpubridge::gpu::libraries
