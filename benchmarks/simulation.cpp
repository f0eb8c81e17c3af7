// How much faster than real time the simulated cluster is.

#include <fmt/format.h>

#include <gpubridge/testing.hpp>

#include "benchmarks/harness.hpp"
#include "tests/node/simulation/grain_jobs.hpp"
#include "tests/node/simulation/workload.hpp"

namespace {

using namespace std::chrono_literals;
using namespace gpubridge;
using std::chrono::duration;

constexpr std::size_t nodes = 5;

void report(std::string_view name, double real_seconds, duration<double> simulated,
            duration<double> allowed) {
  bench::report(name, fmt::format("{:.1f} s", real_seconds),
                fmt::format("{:.0f} s simulated", simulated.count()),
                simulated.count() / real_seconds, bench::at_least(simulated / allowed));
}

void idle_day() {
  std::vector<test::history_line> history;
  testing::cluster lab({.nodes = nodes, .seed = 1, .grains = test::simulated_grains(history)});
  const auto client = lab.connect();
  const auto seconds = bench::seconds_of([&] { lab.advance(24h); });
  if (bench::must(client.nodes().get()).size() != nodes) {
    bench::die("a node has left the idle cluster");
  }
  report("an idle day of five nodes", seconds, 24h, 10s);
}

void faults() {
  std::chrono::nanoseconds simulated{};
  const auto seconds = bench::seconds_of([&] {
    for (std::uint64_t seed = 1; seed <= 100; ++seed) {
      const auto found = test::run_workload({.seed = seed, .faults = 100, .nodes = nodes});
      if (!found.violations.empty()) {
        bench::die(fmt::format("seed {}: {}", seed, found.violations.front()));
      }
      simulated += found.virtual_time;
    }
  });
  report("10,000 faults on five nodes", seconds, simulated, 10min);
}

} // namespace

int main() {
  idle_day();
  faults();
}
