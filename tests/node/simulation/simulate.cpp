// Runs the workload on simulated clusters with one seed after another, and exits with 1 at the
// first that breaks a guarantee. One run alone is narrated.
//
//     simulate FIRST_SEED RUNS FAULTS_A_RUN [gentle]

#include <string>
#include <vector>

#include <fmt/format.h>

#include "tests/node/simulation/workload.hpp"

int main(int argc, char** argv) {
  using namespace std::chrono_literals;
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() < 3 || words.size() > 4 || (words.size() == 4 && words[3] != "gentle")) {
    fmt::print(stderr, "usage: simulate FIRST_SEED RUNS FAULTS_A_RUN [gentle]\n");
    return 2;
  }
  const auto runs = std::stoull(words[1]);
  gpubridge::test::workload_plan plan{.seed = std::stoull(words[0]),
                                      .faults = static_cast<unsigned>(std::stoul(words[2])),
                                      .is_gentle = words.size() == 4,
                                      .narrates = runs == 1};
  for (const auto end = plan.seed + runs; plan.seed != end; ++plan.seed) {
    const auto report = run_workload(plan);
    fmt::print("seed {}: {} s simulated, {} lines of history, fingerprint {:016x}\n", plan.seed,
               report.virtual_time / 1s, report.history_lines, report.fingerprint);
    for (const auto& [job, outcomes] :
         plan.narrates ? report.outcomes : decltype(report.outcomes)()) {
      for (const auto& [outcome, count] : outcomes) {
        fmt::print("  {}: {} {}\n", job, count, outcome);
      }
    }
    if (!report.violations.empty()) {
      fmt::print("violations:\n{}\n", fmt::join(report.violations, "\n"));
      return 1;
    }
    std::fflush(stdout);
  }
  return 0;
}
