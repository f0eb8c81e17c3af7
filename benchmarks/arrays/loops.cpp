#include "benchmarks/arrays/loops.hpp"

#include <cmath>

#include <fmt/core.h>

#include <gpubridge/collective.hpp>

#include "benchmarks/arrays/open_mpi.hpp"
#include "benchmarks/harness.hpp"
#include "benchmarks/remote/peers.hpp"

namespace gpubridge::bench {

namespace {

constexpr const char* kernels = R"(
  __global__ void add_one(float* x) { *x += 1; }

  // A block takes whole rows. A strip has a row above and a row below its own.
  __global__ void relax(float* __restrict__ next, const float* __restrict__ strip, int rows, int width, float* residual) {
    float most = 0;
    for (int y = blockIdx.x * rows / gridDim.x + 1; y <= (blockIdx.x + 1) * rows / gridDim.x; ++y)
      for (int left = 0; left < width; left += blockDim.x) {
        const int x = left + threadIdx.x;
        if (x > 0 && x < width - 1) {
          const int i = y * width + x;
          const float value = 0.25f * (strip[i - width] + strip[i + width] + strip[i - 1] + strip[i + 1]);
          next[i] = value;
          most = fmaxf(most, fabsf(value - strip[i]));
        }
      }
    if (most > *residual) atomicMax((int*)residual, __float_as_int(most));
  }

  __global__ void is_zero(int* done, const float* residual) { *done = *residual == 0; })";

using floats = std::vector<buffer<float>>;

void queued_all_reduces(const program& code, const std::vector<queue>& queues) {
  constexpr int rounds = 2000;
  const auto add_one = code.kernel<float*>("add_one");
  const floats x{queues[0].allocate<float>(1), queues[1].allocate<float>(1)};
  const std::vector<member> group{{queues[0], x[0]}, {queues[1], x[1]}};
  const auto each_round = [&](const std::function<void()>& run_all) -> round {
    return [&, run_all] {
      queues[0].fill(x[0], 0);
      queues[1].fill(x[1], 0);
      return seconds_of([&] {
               run_all();
               if (must(queues[1].download(x[1]).get())[0] != rounds) {
                 die("the all-reduces are wrong");
               }
             }) /
             rounds;
    };
  };
  const auto ours = each_round([&] {
    for (int count = 0; count < rounds; ++count) {
      queues[0].launch(add_one, {}, x[0]);
      queues[1].launch(add_one, {}, x[1]);
      all_reduce(group, mean);
    }
  });
  const raw_tcp tcp;
  const auto round_trip = mean_of(rounds, [&] { tcp.round_trip(); });
  const auto row = [](const char* name, timings took, double limit) {
    report(name, time_text(took.ours), time_text(took.baseline), took.ours / took.baseline,
           at_most(limit));
  };
  row("a queued launch and all-reduce of one float: time ÷ a raw TCP round trip's",
      compare(ours, round_trip, 21), 1.5);
  row("the same, where that round trip stays on one core",
      compare(ours, raw_tcp::round_trip_on_one_core, 11), 1.5);
  if (open_mpi_all_reduce(1)) {
    row("the same: time ÷ Open MPI's all-reduce's (an aim)",
        compare(ours, [] { return *open_mpi_all_reduce(1); }, 5), 3);
  }
}

void sweeps(const program& code, const std::vector<queue>& queues) {
  constexpr int width = sweep_width;
  constexpr int rows = width / 2;
  constexpr std::size_t cells = std::size_t{rows + 2} * width;
  const auto relax = code.kernel<float*, const float*, int, int, float*>("relax");
  std::array<floats, 2> strips;
  floats residual;
  std::vector<buffer<int>> done;
  for (const auto& each : queues) {
    strips[0].push_back(each.allocate<float>(cells));
    strips[1].push_back(each.allocate<float>(cells));
    residual.push_back(each.allocate<float>(1));
    done.push_back(each.allocate<int>(1));
  }
  const auto list = record(queues, [&](const group_recorder& steps) {
    for (std::size_t from = 0; from < 2; ++from) {
      const auto& to = strips.at(1 - from);
      for (std::size_t rank = 0; rank < 2; ++rank) {
        steps.on(rank).fill(residual[rank], 0.0F);
        steps.on(rank).launch(relax, {.grid = {rows / 16}, .block = {32}}, to[rank],
                              strips.at(from)[rank], rows, width, residual[rank]);
      }
      const auto row = [&](std::size_t rank, std::size_t y) {
        return to[rank].slice(y * width, width);
      };
      steps.send({0, row(0, rows)}, {1, row(1, 0)});
      steps.send({1, row(1, 1)}, {0, row(0, rows + 1)});
      steps.all_reduce(residual, max);
    }
    for (std::size_t rank = 0; rank < 2; ++rank) {
      steps.on(rank).launch(code.kernel<int*, const float*>("is_zero"), {}, done[rank],
                            residual[rank]);
    }
  });
  float ours = 0;
  float theirs = 0;
  const auto took = compare(
      [&] {
        for (std::size_t rank = 0; rank < 2; ++rank) {
          std::vector<float> start(cells);
          for (std::size_t index = 0; index < cells; ++index) {
            start[index] = static_cast<float>(((rank * rows * width) + index) % 1021);
          }
          queues[rank].write(strips[0][rank], shared_bytes(start));
          queues[rank].write(strips[1][rank], shared_bytes(start));
          must(queues[rank].flush().get());
        }
        const auto seconds = seconds_of(
            [&] { must(list.repeat({.at_most = sweep_count / 2, .until = done}).get()); });
        ours = must(queues[0].download(residual[0]).get())[0];
        return seconds / sweep_count;
      },
      [&] { return open_mpi_sweep(theirs); }, 7);
  if (ours != theirs) {
    die(fmt::format("the residuals differ: {} and {}", ours, theirs));
  }
  report("a sweep of 2048² with halos and a residual: time ÷ Open MPI's", time_text(took.ours),
         time_text(took.baseline), took.ours / took.baseline, at_most(1.5));
}

} // namespace

void time_loops(const cluster& client) {
  const auto code = client.compile(kernels);
  const std::vector queues{client.devices().at(0).queue(), client.devices().at(1).queue()};
  queued_all_reduces(code, queues);
  if (open_mpi_all_reduce(1)) {
    sweeps(code, queues);
  }
}

} // namespace gpubridge::bench
