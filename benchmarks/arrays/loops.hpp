#pragma once

#include <gpubridge/cluster.hpp>

namespace gpubridge::bench {

/// Small collectives and a solver's sweep on two nodes, beside raw TCP and Open MPI.
void time_loops(const cluster& client);

} // namespace gpubridge::bench
