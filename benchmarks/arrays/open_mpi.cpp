#include "benchmarks/arrays/open_mpi.hpp"

#include "benchmarks/harness.hpp"
#include "os/child_process.hpp"
#include "os/files.hpp"

namespace gpubridge::bench {

namespace {

/// Compiled here, so that the build needs no MPI.
constexpr std::string_view program = R"(
#include <mpi.h>
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

void all_reduce(int count, int rank) {
  const int calls = count == 1 ? 2000 : 1;
  std::vector<float> values(count);
  std::vector<double> took(7);
  for (double& each : took) {
    MPI_Barrier(MPI_COMM_WORLD);
    each = -MPI_Wtime();
    for (int call = 0; call < calls; ++call)
      MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    each += MPI_Wtime();
  }
  std::sort(took.begin(), took.end());
  if (rank == 0) std::printf("%g\n", took[took.size() / 2] / calls);
}

float relax(float* __restrict next, const float* __restrict strip, int rows, int width) {
  float most = 0;
  for (int y = 1; y <= rows; ++y)
#pragma omp simd reduction(max : most)
    for (int i = y * width + 1; i < (y + 1) * width - 1; ++i) {
      next[i] = 0.25f * (strip[i - width] + strip[i + width] + strip[i - 1] + strip[i + 1]);
      const float change = std::fabs(next[i] - strip[i]);
      most = change > most ? change : most;
    }
  return most;
}

void sweep(int width, int count, int rank) {
  const int rows = width / 2;
  std::vector<float> strip((rows + 2) * width);
  for (size_t i = 0; i < strip.size(); ++i) strip[i] = (size_t(rank) * rows * width + i) % 1021;
  auto next = strip;
  float residual = 1;
  MPI_Barrier(MPI_COMM_WORLD);
  const double began = MPI_Wtime();
  for (int round = 0; round < count && residual != 0; ++round) {
    residual = relax(next.data(), strip.data(), rows, width);
    MPI_Sendrecv(&next[(rank == 0 ? rows : 1) * width], width, MPI_FLOAT, 1 - rank, 0,
                 &next[(rank == 0 ? rows + 1 : 0) * width], width, MPI_FLOAT, 1 - rank, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, &residual, 1, MPI_FLOAT, MPI_MAX, MPI_COMM_WORLD);
    strip.swap(next);
  }
  if (rank == 0) std::printf("%g %.9g\n", (MPI_Wtime() - began) / count, residual);
}

int main(int argc, char** argv) {
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  argc == 2 ? all_reduce(std::atoi(argv[1]), rank) : sweep(std::atoi(argv[1]), std::atoi(argv[2]), rank);
  return MPI_Finalize();
})";

/// What it prints.
result<std::string> run(std::vector<std::string> command) {
  auto output = must(os::make_pipe());
  auto process = os::child_process::start(
      {.command = std::move(command), .descriptors = {-1, output.write.get(), STDERR_FILENO}});
  output.write.reset();
  return process.and_then([&](os::child_process&) {
    return os::read_to_end(output.read.get(), "Open MPI", 1 << 20, std::chrono::minutes(2));
  });
}

/// What its first rank prints. Nothing where Open MPI is not installed.
std::optional<std::string> run_on_two_ranks(const std::vector<std::string>& arguments) {
  static const auto folder = make_scratch_folder();
  static const bool is_built =
      os::write_file(folder / "peer.cpp", std::as_bytes(std::span(program))) &&
      run({"mpicxx.openmpi", "-O3", "-march=native", "-fopenmp-simd", "-ffp-contract=off",
           "-DOMPI_SKIP_MPICXX", folder / "peer.cpp", "-o", folder / "peer"});
  if (!is_built) {
    return std::nullopt;
  }
  std::vector<std::string> command{"mpirun.openmpi",
                                   "--allow-run-as-root",
                                   "--oversubscribe",
                                   "-n",
                                   "2",
                                   "--mca",
                                   "pml",
                                   "ob1",
                                   "--mca",
                                   "btl",
                                   "tcp,self",
                                   "--mca",
                                   "btl_tcp_if_include",
                                   "lo",
                                   "--mca",
                                   "oob_tcp_if_include",
                                   "lo",
                                   folder / "peer"};
  command.insert(command.end(), arguments.begin(), arguments.end());
  return must(run(std::move(command)));
}

} // namespace

std::optional<double> open_mpi_all_reduce(std::size_t count) {
  const auto printed = run_on_two_ranks({std::to_string(count)});
  return printed ? std::optional(std::stod(*printed)) : std::nullopt;
}

double open_mpi_sweep(float& last_residual) {
  const auto printed =
      *run_on_two_ranks({std::to_string(sweep_width), std::to_string(sweep_count)});
  last_residual = std::stof(printed.substr(printed.find(' ')));
  return std::stod(printed);
}

} // namespace gpubridge::bench
