// The CPU device. An argument picks a part: pocl or one of its kernels, native, or latency.
// Further ones pick rows of latency, as in `bench_cpu latency switch live`.

#include <algorithm>
#include <span>

#include "benchmarks/cpu/suite.hpp"
#include "benchmarks/harness.hpp"

namespace gpubridge::bench {
namespace {

/// All of them if none is named.
std::vector<row> latency_rows(std::span<char*> names) {
  auto all = growth_rows();
  all.insert(all.begin(), {{"ten", measure_translation}, {"first-use", measure_first_use}});
  all.push_back({"cancel", measure_cancelling});
  std::vector<row> named;
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(all, name, &row::name);
    if (found == all.end()) {
      auto problem = "latency has no row " + std::string(name) + "; its rows are";
      for (const auto& each : all) {
        problem.append(" ").append(each.name);
      }
      die(problem);
    }
    named.push_back(*found);
  }
  return names.empty() ? all : named;
}

} // namespace
} // namespace gpubridge::bench

int main(int count, char** arguments) {
  using namespace gpubridge;
  const std::string_view part = count > 1 ? arguments[1] : "";
  // On a slow machine, NVRTC takes minutes for the longest kernels.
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
    const auto names = std::span(arguments, count).subspan(std::min(count, 2));
    for (const auto& row : bench::latency_rows(names)) {
      row.measure(client);
    }
  }
}
