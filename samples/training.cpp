// Trains a network with one hidden layer to tell the inside of a ring from its outside.
//
//   sample_training STEPS [HOST:PORT]
//
// Four workers are dealt out to the devices. Each has a quarter of the points, and their gradients
// are averaged as bfloat16. The steps between two checkpoints are one loop on the nodes. If a node
// dies, its workers move to the others, and all go on from the last checkpoint. The number of
// workers never changes, so the weights come out with the same bits.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>

#include <gpubridge/collective.hpp>
#include <gpubridge/gemm.hpp>
#include <gpubridge/node.hpp>

namespace gb = gpubridge;

namespace {

using values = std::vector<float>;
using floats = gb::buffer<float>;

constexpr size_t workers = 4;
/// Of each worker.
constexpr size_t rows = 64;
/// Two coordinates, and a 1 for the bias.
constexpr size_t inputs = 3;
constexpr size_t hidden = 32;
/// The weights are those of the first layer, `inputs` by `hidden`, and then those of the second.
constexpr size_t first_layer = inputs * hidden;
constexpr size_t weight_count = first_layer + hidden;
constexpr float rate = 0.05F;
constexpr size_t checkpoint_steps = 100;
constexpr int max_recoveries = 20;
constexpr std::chrono::milliseconds recovery_pause{250};

const char* const kernels = R"(
  #include <cuda_bf16.h>

  __device__ size_t place() { return blockIdx.x * size_t{blockDim.x} + threadIdx.x; }

  __global__ void activate(float* units, size_t count) {
    if (const size_t i = place(); i < count) units[i] = tanhf(units[i]);
  }
  __global__ void derive(float* blame, const float* units, size_t count) {
    if (const size_t i = place(); i < count) blame[i] *= 1 - units[i] * units[i];
  }
  __global__ void shorten(__nv_bfloat16* to, const float* from, size_t count) {
    if (const size_t i = place(); i < count) to[i] = __float2bfloat16(from[i]);
  }
  __global__ void descend(float* weights, const __nv_bfloat16* gradient, float rate, size_t count) {
    if (const size_t i = place(); i < count) weights[i] -= rate * __bfloat162float(gradient[i]);
  })";

/// From -`bound` to `bound`, and the same with every standard library.
float draw(std::mt19937& random, double bound) {
  return static_cast<float>((std::ldexp(random(), -31) - 1) * bound);
}

/// One worker's points, and 1 or -1 for each.
struct share {
  explicit share(std::mt19937& random) {
    for (size_t row = 0; row < rows; ++row) {
      const float x = draw(random, 1);
      const float y = draw(random, 1);
      points.insert(points.end(), {x, y, 1});
      labels.push_back(std::hypot(x, y) < 0.8F ? 1 : -1);
    }
  }

  values points;
  values labels;
};

/// Takes down one worker's forward and backward pass, and gives the buffer of its gradient.
gb::buffer<gb::bfloat16> record_gradient(const gb::recorder& list, const gb::program& code,
                                         const gb::queue& queue, const share& data,
                                         const floats& weights) {
  constexpr auto transposed = gb::transpose::yes;
  constexpr size_t count = rows * hidden;
  const auto first = weights.slice(0, first_layer);
  const auto second = weights.slice(first_layer, hidden);
  const auto points = queue.upload(data.points);
  const auto units = queue.allocate<float>(count);
  const auto errors = queue.allocate<float>(rows);
  const auto blame = queue.allocate<float>(count);
  const auto gradient = queue.allocate<float>(weight_count);
  auto shortened = queue.allocate<gb::bfloat16>(weight_count);

  gb::gemm(list, {.m = rows, .n = hidden, .k = inputs}, points, first, units);
  list.launch(code.kernel<float*, size_t>("activate"), gb::over(count), units, count);
  list.copy(queue.upload(data.labels), errors);
  gb::gemm(list, {.m = rows, .n = 1, .k = hidden}, units, second, errors, 1, -1);

  gb::gemm(list, {.m = hidden, .n = 1, .k = rows, .transpose_a = transposed}, units, errors,
           gradient.slice(first_layer, hidden), 1.0 / rows);
  gb::gemm(list, {.m = rows, .n = hidden, .k = 1}, errors, second, blame);
  list.launch(code.kernel<float*, const float*, size_t>("derive"), gb::over(count), blame, units,
              count);
  gb::gemm(list, {.m = inputs, .n = hidden, .k = rows, .transpose_a = transposed}, points, blame,
           gradient.slice(0, first_layer), 1.0 / rows);
  list.launch(code.kernel<gb::bfloat16*, const float*, size_t>("shorten"), gb::over(weight_count),
              shortened, gradient, weight_count);
  return shortened;
}

struct checkpoint {
  size_t step = 0;
  values weights;
};

/// Goes on from `saved` on the devices that there are now, and keeps it up to date.
void train(const gb::cluster& cluster, const gb::program& code, const std::vector<share>& data,
           size_t steps, checkpoint& saved) {
  gb::unwrap(cluster.nodes().get());
  gb::unwrap(cluster.device().ready().get());
  // Another kind of device would round differently.
  auto devices = cluster.devices();
  std::erase_if(devices, [best = cluster.device().info().model](const gb::device& each) {
    return each.info().model != best;
  });
  if (devices.empty()) {
    throw gb::bad_result({gb::errc::unavailable, "no device is left"});
  }
  std::fprintf(stderr, "training on %zu devices\n", std::min(devices.size(), workers));
  std::vector<gb::queue> queues;
  std::vector<floats> weights;
  for (size_t i = 0; i < workers; ++i) {
    const auto& own = queues.emplace_back(devices[i % devices.size()].queue());
    weights.push_back(own.upload(saved.weights));
  }
  const auto descend = code.kernel<float*, const gb::bfloat16*, float, size_t>("descend");
  const auto step = gb::record(queues, [&](const gb::group_recorder& list) {
    std::vector<gb::buffer<gb::bfloat16>> gradients;
    gradients.reserve(workers);
    for (size_t i = 0; i < workers; ++i) {
      gradients.push_back(record_gradient(list.on(i), code, queues[i], data[i], weights[i]));
    }
    list.all_reduce(gradients, gb::mean);
    for (size_t i = 0; i < workers; ++i) {
      list.on(i).launch(descend, gb::over(weight_count), weights[i], gradients[i], rate,
                        weight_count);
    }
  });
  while (saved.step < steps) {
    const auto rounds =
        gb::unwrap(step.repeat({.at_most = std::min(checkpoint_steps, steps - saved.step)}).get());
    saved = {saved.step + rounds, gb::unwrap(queues[0].download(weights[0]).get())};
    std::fprintf(stderr, "checkpoint at step %zu\n", saved.step);
  }
}

/// The mean squared error and its half's gradient over all the points, in plain loops.
double plain_pass(const std::vector<share>& data, const values& weights,
                  std::vector<double>& gradient) {
  gradient.assign(weight_count, 0);
  double loss = 0;
  for (size_t row = 0; row < workers * rows; ++row) {
    const float* point = &data[row / rows].points[row % rows * inputs];
    std::array<double, hidden> units{};
    double error = -data[row / rows].labels[row % rows];
    for (size_t unit = 0; unit < hidden; ++unit) {
      for (size_t input = 0; input < inputs; ++input) {
        units[unit] += point[input] * weights[(input * hidden) + unit];
      }
      units[unit] = std::tanh(units[unit]);
      error += units[unit] * weights[first_layer + unit];
    }
    loss += error * error / (workers * rows);
    error /= workers * rows;
    for (size_t unit = 0; unit < hidden; ++unit) {
      gradient[first_layer + unit] += error * units[unit];
      const double blame = error * weights[first_layer + unit] * (1 - (units[unit] * units[unit]));
      for (size_t input = 0; input < inputs; ++input) {
        gradient[(input * hidden) + unit] += blame * point[input];
      }
    }
  }
  return loss;
}

/// Prints how the weights compare with those of plain loops, which round no gradient.
int report(const std::vector<share>& data, values plain, const checkpoint& trained) {
  std::vector<double> gradient;
  const double first_loss = plain_pass(data, plain, gradient);
  for (size_t step = 0; step < trained.step; ++step) {
    plain_pass(data, plain, gradient);
    for (size_t i = 0; i < weight_count; ++i) {
      plain[i] -= static_cast<float>(rate * gradient[i]);
    }
  }
  double gap = 0;
  std::uint64_t checksum = 0;
  for (size_t i = 0; i < weight_count; ++i) {
    gap = std::max<double>(std::abs(trained.weights[i] - plain[i]), gap);
    checksum = (checksum ^ std::bit_cast<std::uint32_t>(trained.weights[i])) * 0x100000001b3;
  }
  const double loss = plain_pass(data, trained.weights, gradient);
  std::printf("loss: from %.3f to %.3f\nweights: checksum %016llx, off the plain ones by %.1e\n",
              first_loss, loss, static_cast<unsigned long long>(checksum), gap);
  return std::isfinite(loss) && gap < 0.01 ? 0 : 1;
}

int run(const gb::cluster& cluster, size_t steps) {
  std::mt19937 random(1);
  std::vector<share> data;
  while (data.size() < workers) {
    data.emplace_back(random);
  }
  values start;
  while (start.size() < weight_count) {
    start.push_back(draw(random, start.size() < first_layer ? 1.5 : 0.1));
  }
  const auto code = cluster.compile(kernels);
  checkpoint saved{0, start};
  for (int tries = 1; saved.step < steps; ++tries) {
    try {
      train(cluster, code, data, steps, saved);
    } catch (const gb::bad_result& failure) {
      if (!gb::is_loss(failure.cause().code) || tries == max_recoveries) {
        throw;
      }
      std::fprintf(stderr, "going back to step %zu: %s\n", saved.step, failure.what());
      std::this_thread::sleep_for(recovery_pause);
    }
  }
  return report(data, start, saved);
}

} // namespace

int main(int argc, char** argv) try {
  const size_t steps = argc == 2 || argc == 3 ? std::strtoull(argv[1], nullptr, 10) : 0;
  if (steps == 0) {
    std::fprintf(stderr, "usage: %s STEPS [HOST:PORT]\n", argv[0]);
    return 2;
  }
  return run(argc == 3 ? gb::connect(argv[2]) : gb::embedded(), steps);
} catch (const gb::bad_result& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
