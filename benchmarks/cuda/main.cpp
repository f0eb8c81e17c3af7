// Compares the first GPU, through the public API, with CUB and the bare driver. Exits with 77 where
// there is no GPU, and with 1 after a wrong answer or a comparison that could not be made.

#include <cstdio>

#include "benchmarks/cuda/testbed.hpp"
#include "gpu/cuda/cuda_device.hpp"

int main() {
  using namespace gpubridge;
  if (bench::must(gpu::cuda::count_devices()) == 0) {
    std::fputs("This machine has no GPU, so no CUDA benchmark was run.\n", stderr);
    return 77;
  }
  const bench::testbed on;
  bench::compare_launches(on);
  bench::compare_copies(on);
  bench::compare_peer_copies(on);
  bench::measure_swarm(on);
  return bench::compare_arrays(on) ? 0 : 1;
}
