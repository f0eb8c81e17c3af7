// Two solvers whose loops run on the nodes: heat on a plate, by sweeps with a halo exchange, and a
// sparse system, by conjugate gradients. Each is one `repeat`, and is checked against plain C++.
//
//   sample_solvers [SIZE [HOST:PORT]]

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include <gpubridge/collective.hpp>
#include <gpubridge/node.hpp>
#include <gpubridge/task.hpp>

namespace gb = gpubridge;

namespace {

using std::size_t;
using values = std::vector<double>;
using buffers = std::vector<gb::buffer<double>>;

const char* const kernels = R"(
  // A strip has a row above and a row below its own. Doubles that are not negative have the order
  // of their bits.
  __global__ void relax(double* next, const double* strip, size_t rows, size_t width, double* change) {
    const size_t x = blockIdx.x * size_t{blockDim.x} + threadIdx.x + 1;
    if (x + 1 >= width) return;
    double most = 0;
    for (size_t y = blockIdx.y + 1; y <= rows; y += gridDim.y) {
      const size_t i = y * width + x;
      next[i] = (strip[i - width] + strip[i + width] + strip[i - 1] + strip[i + 1]) / 4;
      most = fmax(most, fabs(next[i] - strip[i]));
    }
    if (most > *change) atomicMax((unsigned long long*)change, __double_as_longlong(most));
  }

  __global__ void is_below(int* done, const double* value, double bound) { *done = *value < bound; }

  // By all threads of a warp.
  __device__ void add_to(double* total, double own) {
    for (int distance = 16; distance > 0; distance /= 2) own += __shfl_down_sync(~0u, own, distance);
    if (threadIdx.x % 32 == 0) atomicAdd(total, own);
  }

  // `dots` has r.r, p.Ap and the next r.r.
  __global__ void multiply(double* ap, const unsigned* starts, const unsigned* columns, const double* entries,
                           const double* p, size_t first, size_t rows, double* dots) {
    const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    double sum = 0;
    if (i < rows) {
      for (unsigned k = starts[i]; k < starts[i + 1]; ++k) sum += entries[k] * p[columns[k]];
      ap[i] = sum;
    }
    add_to(&dots[1], i < rows ? sum * p[first + i] : 0);
  }

  __global__ void descend(double* x, double* r, const double* p, const double* ap, size_t rows, double* dots) {
    const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    if (i < rows) {
      x[i] += dots[0] / dots[1] * p[i];
      r[i] -= dots[0] / dots[1] * ap[i];
    }
    add_to(&dots[2], i < rows ? r[i] * r[i] : 0);
  }

  __global__ void turn(double* p, const double* r, size_t rows, const double* dots) {
    const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    if (i < rows) p[i] = r[i] + dots[2] / dots[0] * p[i];
  })";

/// A queue for each device, but at least two, and how they share some rows.
struct team {
  team(const gb::cluster& cluster, size_t most) : code(cluster.compile(kernels)) {
    gb::unwrap(cluster.device().ready().get());
    const auto devices = cluster.devices({.name = cluster.device().info().name});
    while (queues.size() < std::clamp<size_t>(devices.size(), 2, most)) {
      const auto& own = queues.emplace_back(devices.at(queues.size() % devices.size()).queue());
      done.push_back(own.allocate<int>(1));
    }
  }

  size_t first_of(size_t member, size_t rows) const { return member * rows / queues.size(); }
  size_t count_of(size_t member, size_t rows) const {
    return first_of(member + 1, rows) - first_of(member, rows);
  }

  /// The parts back to back.
  values download(const buffers& parts) const {
    values whole;
    for (size_t i = 0; i < queues.size(); ++i) {
      const auto own = gb::unwrap(queues[i].download(parts[i]).get());
      whole.insert(whole.end(), own.begin(), own.end());
    }
    return whole;
  }

  void stop_below(const gb::group_recorder& list, const buffers& measure, double bound) const {
    const auto is_below = code.kernel<int*, const double*, double>("is_below");
    for (size_t i = 0; i < queues.size(); ++i) {
      list.on(i).launch(is_below, {}, done[i], measure[i], bound);
    }
  }

  gb::program code;
  std::vector<gb::queue> queues;
  std::vector<gb::buffer<int>> done;
};

template <class T>
std::vector<T> part_of(const std::vector<T>& whole, size_t first, size_t count) {
  return {whole.data() + first, whole.data() + first + count};
}

gb::launch_shape warps_over(size_t count, size_t rows = 1) {
  return {.grid = {static_cast<std::uint32_t>((count + 127) / 128),
                   static_cast<std::uint32_t>((rows + 15) / 16)},
          .block = {128}};
}

double distance(const values& one, const values& other) {
  double most = 0;
  for (size_t i = 0; i < one.size(); ++i) {
    most = std::isnan(one[i] - other[i]) ? INFINITY : std::max(most, std::abs(one[i] - other[i]));
  }
  return most;
}

constexpr double settled_change = 0.01;
constexpr std::uint64_t max_rounds = 100'000;

/// Sweeps in pairs until the second changes little. Gives the number of pairs.
std::uint64_t relax_plainly(values& plate, size_t width) {
  auto next = plate;
  for (std::uint64_t sweeps = 1;; ++sweeps) {
    for (size_t i = width; i < plate.size() - width; ++i) {
      if (i % width != 0 && i % width != width - 1) {
        next[i] = (plate[i - width] + plate[i + width] + plate[i - 1] + plate[i + 1]) / 4;
      }
    }
    plate.swap(next);
    if (sweeps % 2 == 0 && distance(plate, next) < settled_change) {
      return sweeps / 2;
    }
  }
}

/// The top edge is held at 100 degrees, and the others at 0.
bool solve_heat(const team& all, size_t size) {
  const size_t width = size + 2;
  values plate(width * width);
  std::fill_n(plate.begin(), width, 100);
  const size_t members = all.queues.size();
  std::array<buffers, 2> strips;
  buffers change;
  buffers own_rows;
  for (size_t i = 0; i < members; ++i) {
    const size_t rows = all.count_of(i, size);
    for (auto& copy : strips) {
      copy.push_back(
          all.queues[i].upload(part_of(plate, all.first_of(i, size) * width, (rows + 2) * width)));
    }
    change.push_back(all.queues[i].allocate<double>(1));
    own_rows.push_back(strips[0][i].slice(width, rows * width));
  }

  const auto relax = all.code.kernel<double*, const double*, size_t, size_t, double*>("relax");
  const auto sweep = [&](const gb::group_recorder& list, const buffers& from, const buffers& to) {
    for (size_t i = 0; i < members; ++i) {
      const size_t rows = all.count_of(i, size);
      list.on(i).fill(change[i], 0.0);
      list.on(i).launch(relax, warps_over(size, rows), to[i], from[i], rows, width, change[i]);
    }
    const auto row = [&](size_t i, size_t y) { return to[i].slice(y * width, width); };
    for (size_t i = 0; i + 1 < members; ++i) {
      const size_t last = all.count_of(i, size);
      list.send({i, row(i, last)}, {i + 1, row(i + 1, 0)});
      list.send({i + 1, row(i + 1, 1)}, {i, row(i, last + 1)});
    }
  };
  const auto two_sweeps = gb::record(all.queues, [&](const gb::group_recorder& list) {
    sweep(list, strips[0], strips[1]);
    sweep(list, strips[1], strips[0]);
    list.all_reduce(change, gb::max);
    all.stop_below(list, change, settled_change);
  });
  const auto rounds =
      gb::unwrap(two_sweeps.repeat({.at_most = max_rounds, .until = all.done}).get());

  const bool has_same_rounds = relax_plainly(plate, width) == rounds;
  const double error = distance(all.download(own_rows), part_of(plate, width, size * width));
  std::printf("heat: %lu sweeps, off the plain solver by %g\n", 2 * rounds, error);
  return has_same_rounds && error == 0;
}

/// In compressed rows.
struct sparse_matrix {
  /// Each cell of a grid is coupled to its neighbours, and leaks a little.
  explicit sparse_matrix(size_t size) {
    for (size_t i = 0; i < size * size; ++i) {
      add(i >= size, i - size, -1);
      add(i % size != 0, i - 1, -1);
      add(true, i, 4 + (0.01 * static_cast<double>(1 + (i % 7))));
      add(i % size != size - 1, i + 1, -1);
      add(i + size < size * size, i + size, -1);
      starts.push_back(static_cast<unsigned>(columns.size()));
    }
  }

  void add(bool exists, size_t column, double entry) {
    if (exists) {
      columns.push_back(static_cast<unsigned>(column));
      entries.push_back(entry);
    }
  }

  values operator*(const values& x) const {
    values product(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      for (unsigned k = starts[i]; k < starts[i + 1]; ++k) {
        product[i] += entries[k] * x[columns[k]];
      }
    }
    return product;
  }

  std::vector<unsigned> starts{0};
  std::vector<unsigned> columns;
  values entries;
};

/// Solves A x = b, where b has been made from a known x.
bool solve_sparse(const team& all, size_t size) {
  const sparse_matrix a(size);
  const size_t n = size * size;
  values known(n);
  for (size_t i = 0; i < n; ++i) {
    known[i] = std::sin(static_cast<double>(i) / 100);
  }
  const auto b = a * known;
  const double b_squared = std::inner_product(b.begin(), b.end(), b.begin(), 0.0);

  // Each member has all of p, and its own rows of the rest.
  const size_t members = all.queues.size();
  buffers x;
  buffers r;
  buffers ap;
  buffers p;
  buffers own_p;
  buffers dots;
  std::array<buffers, 3> dot;
  for (size_t i = 0; i < members; ++i) {
    const auto& queue = all.queues[i];
    const size_t rows = all.count_of(i, n);
    x.push_back(queue.allocate<double>(rows));
    r.push_back(queue.upload(part_of(b, all.first_of(i, n), rows)));
    ap.push_back(queue.allocate<double>(rows));
    own_p.push_back(p.emplace_back(queue.upload(b)).slice(all.first_of(i, n), rows));
    dots.push_back(queue.upload<double>({b_squared, 0, 0}));
    for (size_t k = 0; k < dot.size(); ++k) {
      dot.at(k).push_back(dots[i].slice(k, 1));
    }
  }

  const auto multiply = all.code.kernel<double*, const unsigned*, const unsigned*, const double*,
                                        const double*, size_t, size_t, double*>("multiply");
  const auto descend =
      all.code.kernel<double*, double*, const double*, const double*, size_t, double*>("descend");
  const auto turn = all.code.kernel<double*, const double*, size_t, const double*>("turn");
  const auto iteration = gb::record(all.queues, [&](const gb::group_recorder& list) {
    for (size_t i = 0; i < members; ++i) {
      const auto& queue = all.queues[i];
      const size_t first = all.first_of(i, n);
      auto starts = part_of(a.starts, first, x[i].size() + 1);
      const unsigned skipped = starts.front();
      const size_t count = starts.back() - skipped;
      for (auto& each : starts) {
        each -= skipped;
      }
      list.on(i).fill(dots[i].slice(1, 2), 0.0);
      list.on(i).launch(multiply, warps_over(x[i].size()), ap[i], queue.upload(starts),
                        queue.upload(part_of(a.columns, skipped, count)),
                        queue.upload(part_of(a.entries, skipped, count)), p[i], first, x[i].size(),
                        dots[i]);
    }
    list.all_reduce(dot[1], gb::sum);
    for (size_t i = 0; i < members; ++i) {
      list.on(i).launch(descend, warps_over(x[i].size()), x[i], r[i], own_p[i], ap[i], x[i].size(),
                        dots[i]);
    }
    list.all_reduce(dot[2], gb::sum);
    for (size_t i = 0; i < members; ++i) {
      list.on(i).launch(turn, warps_over(x[i].size()), own_p[i], r[i], x[i].size(), dots[i]);
      list.on(i).copy(dot[2][i], dot[0][i]);
    }
    list.all_gather(p, own_p);
    all.stop_below(list, dot[0], 1e-24 * b_squared);
  });
  const auto rounds =
      gb::unwrap(iteration.repeat({.at_most = max_rounds, .until = all.done}).get());

  const auto found = all.download(x);
  const double error = distance(found, known);
  std::printf("sparse system: %lu iterations, off the known solution by %.1g, residual %.1g\n",
              rounds, error, distance(a * found, b));
  return error < 1e-8;
}

} // namespace

int main(int argc, char** argv) try {
  const size_t size = argc > 1 ? std::strtoull(argv[1], nullptr, 10) : 256;
  if (argc > 3 || size < 2 || size > 20'000) {
    std::fprintf(stderr, "usage: %s [SIZE [HOST:PORT]], with a SIZE from 2 to 20000\n", argv[0]);
    return 2;
  }
  const team all(argc == 3 ? gb::connect(argv[2]) : gb::embedded(), size);
  std::printf("a grid of %zu by %zu on %zu queues\n", size, size, all.queues.size());
  return solve_heat(all, size) && solve_sparse(all, size) ? 0 : 1;
} catch (const gb::bad_result& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
