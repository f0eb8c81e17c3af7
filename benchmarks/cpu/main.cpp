// The CPU device. An argument picks a part: pocl or one of its kernels, native, or latency.

#include "benchmarks/cpu/suite.hpp"
#include "benchmarks/harness.hpp"

int main(int count, char** arguments) {
  using namespace gpubridge;
  const std::string_view part = count > 1 ? arguments[1] : "";
  // NVRTC takes minutes for the longest kernels.
  const auto client = embedded({.devices = {"cpu"},
                                .cache_dir = bench::make_scratch_folder(),
                                .limits = {.compile_time = std::chrono::minutes(10)}});
  if (part != "native" && part != "latency") {
    bench::compare_with_pocl(client, part.empty() ? "pocl" : part);
  }
  if (part.empty() || part == "native") {
    bench::compare_with_native_loops(client);
  }
  if (part.empty() || part == "latency") {
    bench::measure_translation(client);
    bench::measure_cancelling(client);
  }
}
