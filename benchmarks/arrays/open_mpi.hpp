#pragma once

#include <cstddef>
#include <optional>

namespace gpubridge::bench {

/// The median seconds of an all-reduce of floats, in place, between two processes of Open MPI over
/// TCP on loopback; nothing where it is not installed.
std::optional<double> open_mpi_all_reduce(std::size_t count);

inline constexpr int sweep_width = 2048;
inline constexpr int sweep_count = 200;

/// The seconds of one of `sweep_count` Jacobi sweeps on two ranks, with halos and a residual. Open
/// MPI is installed.
double open_mpi_sweep(float& last_residual);

} // namespace gpubridge::bench
