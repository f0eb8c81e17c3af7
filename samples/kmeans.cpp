// k-means on the rows of a .npy file, which stay on the devices of a cluster.
//
//   sample_kmeans POINTS.npy K PICTURE.svg [HOST:PORT]
//
// All the iterations are one loop on the nodes. If a node dies, the others read its rows from the
// file, and the loop goes on from the last iteration that all had completed.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <thread>

#include <gpubridge/collective.hpp>
#include <gpubridge/node.hpp>
#include <gpubridge/task.hpp>

namespace gb = gpubridge;

namespace {

constexpr std::size_t max_iterations = 100;
constexpr std::size_t max_drawn = 4000;
constexpr int max_recoveries = 10;
constexpr std::chrono::milliseconds watch_interval{10};

// `totals` has each centre's sums and its count, and then the sum of the squared distances.
const char* const kernels = R"(
  __global__ void assign(const double* points, size_t rows, size_t width, const double* centres, size_t k, double* totals) {
    const size_t row = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    if (row >= rows) return;
    const double* point = points + row * width;
    size_t nearest = 0;
    double least = 0;
    for (size_t centre = 0; centre < k; ++centre) {
      double distance = 0;
      for (size_t axis = 0; axis < width; ++axis) {
        const double gap = point[axis] - centres[centre * width + axis];
        distance += gap * gap;
      }
      if (centre == 0 || distance < least) least = distance, nearest = centre;
    }
    for (size_t axis = 0; axis <= width; ++axis)
      atomicAdd(&totals[nearest * (width + 1) + axis], axis < width ? point[axis] : 1.0);
    atomicAdd(&totals[k * (width + 1)], least);
  }

  // `trail` has the cost and the new centres of each iteration so far, and `count` how many those are.
  // A centre that has no points stays where it is.
  __global__ void move(double* centres, size_t k, size_t width, const double* totals, double* trail, const size_t* count) {
    const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    if (i >= k * width) return;
    const double* own = totals + i / width * (width + 1);
    if (own[width] > 0) centres[i] = own[i % width] / own[width];
    double* entry = trail + *count * (k * width + 1);
    entry[i + 1] = centres[i];
    if (i == 0) entry[0] = totals[k * (width + 1)];
  }

  __global__ void has_settled(bool* done, const double* trail, size_t stride, size_t* count) {
    const size_t last = (*count)++;
    const double cost = trail[last * stride];
    *done = !isfinite(cost) || (last > 0 && trail[(last - 1) * stride] - cost <= 1e-9 * cost);
  }

  // Each of `picks` is the row that is `step` after the one before.
  __global__ void pick(const double* points, size_t rows, size_t first_row, size_t width, size_t step, double* picks, size_t count) {
    const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    const size_t row = i / width * step - first_row;
    if (i < count * width && row < rows) picks[i] = points[row * width + i % width];
  })";

using values = std::vector<double>;
using std::size_t;

struct progress {
  values centres;
  /// As the kernels have it.
  values trail{};
  /// The sum of the squared distances, before each iteration's move.
  values costs{};
  bool has_settled = false;

  size_t stride() const { return centres.size() + 1; }

  void extend_to(values longer) {
    trail = std::move(longer);
    while (costs.size() * stride() < trail.size()) {
      const double* entry = &trail[costs.size() * stride()];
      if (!std::isfinite(*entry)) {
        throw gb::bad_result({gb::errc::invalid_argument, "the points hold NaN or infinities"});
      }
      has_settled = costs.size() + 1 == max_iterations ||
                    (!costs.empty() && costs.back() - *entry <= 1e-9 * *entry);
      costs.push_back(*entry);
      centres.assign(entry + 1, entry + stride());
      std::fprintf(stderr, "iteration %zu: %.9g\n", costs.size(), costs.back());
    }
  }
};

/// `count` rows, evenly spaced.
values sample(const gb::program& code, const gb::sharded<double>& points, size_t count) {
  const auto pick =
      code.kernel<const double*, size_t, size_t, size_t, size_t, double*, size_t>("pick");
  const size_t width = points.row_length();
  std::vector<gb::member> group;
  for (const auto& part : points.read_shards()) {
    const auto queue = part.queue.device().queue();
    const gb::buffer<double> own(part.data);
    const auto picks = queue.allocate<double>(count * width);
    queue.launch(pick, gb::over(picks.size()), own, own.size() / width, part.first_element / width,
                 width, points.rows() / count, picks, count);
    group.push_back({queue, picks});
  }
  gb::reduce(group, gb::sum);
  return gb::unwrap(group[0].queue.download(gb::buffer<double>(group[0].data)).get());
}

void iterate(const gb::program& code, const gb::sharded<double>& points, progress& so_far) {
  const auto assign =
      code.kernel<const double*, size_t, size_t, const double*, size_t, double*>("assign");
  const auto move =
      code.kernel<double*, size_t, size_t, const double*, double*, const size_t*>("move");
  const auto has_settled = code.kernel<bool*, const double*, size_t, size_t*>("has_settled");
  const size_t width = points.row_length();
  const size_t k = so_far.centres.size() / width;
  const size_t earlier = so_far.costs.size();
  const auto shards = points.read_shards();
  // Two shards may be on one device, and each moves its own centres.
  std::vector<gb::queue> queues;
  std::vector<gb::buffer<double>> centres;
  std::vector<gb::buffer<double>> totals;
  std::vector<gb::buffer<double>> trails;
  std::vector<gb::buffer<bool>> done;
  for (const auto& part : shards) {
    const auto& queue = queues.emplace_back(part.queue.device().queue());
    centres.push_back(queue.upload(so_far.centres));
    totals.push_back(queue.allocate<double>((k * (width + 1)) + 1));
    trails.push_back(queue.allocate<double>(max_iterations * so_far.stride()));
    queue.write(trails.back(), gb::shared_bytes(so_far.trail));
    done.push_back(queue.allocate<bool>(1));
  }
  const auto iteration = gb::record(queues, [&](const gb::group_recorder& list) {
    for (size_t i = 0; i < queues.size(); ++i) {
      const gb::buffer<double> own(shards[i].data);
      list.on(i).fill(totals[i], 0.0);
      list.on(i).launch(assign, gb::over(own.size() / width), own, own.size() / width, width,
                        centres[i], k, totals[i]);
    }
    list.all_reduce(totals, gb::sum);
    for (size_t i = 0; i < queues.size(); ++i) {
      const auto count = queues[i].upload<size_t>({earlier});
      list.on(i).launch(move, gb::over(k * width), centres[i], k, width, totals[i], trails[i],
                        count);
      list.on(i).launch(has_settled, {}, done[i], trails[i], so_far.stride(), count);
    }
  });
  // What all have completed is the same in every trail, so any that is left will do.
  const auto catch_up = [&] {
    const auto count = (earlier + iteration.rounds().get().value_or(0)) * so_far.stride();
    for (size_t i = 0; i < trails.size() && count > so_far.trail.size(); ++i) {
      if (auto found = trails[i].device().queue().download(trails[i].slice(0, count)).get()) {
        so_far.extend_to(std::move(*found));
      }
    }
  };
  auto loop = iteration.repeat({.at_most = max_iterations - earlier, .until = done});
  while (!loop.is_ready()) {
    catch_up();
    std::this_thread::sleep_for(watch_interval);
  }
  catch_up();
  gb::unwrap(loop.get());
}

/// Runs `work`, and again if a node was lost under it.
template <class Work>
auto despite_losses(const gb::sharded<double>& points, Work work) {
  for (int tries = 1;; ++tries) {
    gb::unwrap(points.ready().get());
    try {
      return work();
    } catch (const gb::bad_result& failure) {
      if (!gb::is_loss(failure.cause().code) || tries == max_recoveries) {
        throw;
      }
      std::fprintf(stderr, "recovering: %s\n", failure.what());
    }
  }
}

/// The first two axes of `shown`, beside the cost of each iteration.
void draw(std::ostream& svg, const values& shown, size_t width, const progress& found) {
  const auto along = [&](size_t axis, double value) {
    double low = value;
    double high = value;
    for (size_t i = axis; i < shown.size(); i += width) {
      low = std::min(low, shown[i]);
      high = std::max(high, shown[i]);
    }
    return high > low ? (value - low) / (high - low) : 0.5;
  };
  const auto dot = [&](const double* point, double radius, const std::string& style) {
    const size_t second = std::min<size_t>(1, width - 1);
    svg << "<circle cx='" << 20 + (360 * along(0, point[0])) << "' cy='"
        << 400 - (360 * along(second, point[second])) << "' r='" << radius << "' " << style
        << "/>\n";
  };
  const size_t k = found.centres.size() / width;
  svg << "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 800 440' font-family='sans-serif' "
         "font-size='13'>\n"
         "<rect width='800' height='440' fill='white'/>\n<text x='20' y='22'>"
      << k << " clusters, along the first two axes</text>\n";
  for (size_t i = 0; i < shown.size(); i += width) {
    values distances(k);
    for (size_t j = 0; j < found.centres.size(); ++j) {
      distances[j / width] += std::pow(shown[i + (j % width)] - found.centres[j], 2);
    }
    dot(&shown[i], 1.5,
        "fill='hsl(" +
            std::to_string((std::ranges::min_element(distances) - distances.begin()) * 360 / k) +
            ",65%,45%)'");
  }
  for (size_t i = 0; i < found.centres.size(); i += width) {
    dot(&found.centres[i], 5, "fill='white' stroke='black' stroke-width='2'");
  }
  svg << "<text x='440' y='22'>Sum of squared distances, from " << found.costs.front() << " to "
      << found.costs.back() << "</text>\n"
      << "<text x='780' y='420' text-anchor='end'>" << found.costs.size() << " iterations</text>\n"
      << "<path d='M440 40V400H780' fill='none' stroke='grey'/>\n<polyline fill='none' "
         "stroke='black' stroke-width='2' points='";
  for (size_t i = 0; i < found.costs.size(); ++i) {
    svg << 440 + (340 * i / (found.costs.size() - 1)) << ','
        << 400 - (360 * found.costs[i] / std::max(found.costs.front(), 1e-300)) << ' ';
  }
  svg << "'/>\n</svg>\n";
}

int run(const gb::cluster& cluster, const char* file, size_t k, const char* picture) {
  const auto points = gb::unwrap(cluster.load(file).get()).map<double>("x");
  if (k == 0 || k > points.rows()) {
    std::fprintf(stderr, "K must be from 1 to the %zu rows of %s\n", points.rows(), file);
    return 2;
  }
  const auto code = cluster.compile(kernels);
  progress found{despite_losses(points, [&] { return sample(code, points, k); })};
  despite_losses(points, [&] {
    while (!found.has_settled) {
      iterate(code, points, found);
    }
  });
  for (size_t i = 0; i < found.centres.size(); ++i) {
    std::printf("%.9g%c", found.centres[i], (i + 1) % points.row_length() == 0 ? '\n' : ' ');
  }
  const auto shown = despite_losses(
      points, [&] { return sample(code, points, std::min(points.rows(), max_drawn)); });
  std::ofstream svg(picture);
  draw(svg, shown, points.row_length(), found);
  if (!svg.flush()) {
    std::fprintf(stderr, "cannot write %s\n", picture);
    return 1;
  }
  return 0;
}

} // namespace

int main(int argc, char** argv) try {
  if (argc < 4 || argc > 5) {
    std::fprintf(stderr, "usage: %s POINTS.npy K PICTURE.svg [HOST:PORT]\n", argv[0]);
    return 2;
  }
  return run(argc == 5 ? gb::connect(argv[4]) : gb::embedded(), argv[1],
             std::strtoull(argv[2], nullptr, 10), argv[3]);
} catch (const gb::bad_result& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
