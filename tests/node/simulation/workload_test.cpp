#include "tests/node/simulation/workload.hpp"

#include <fmt/format.h>

#include "tests/support/check.hpp"

namespace gpubridge::test {

namespace {

workload_report run_soundly(const workload_plan& plan) {
  auto report = run_workload(plan);
  INFO(fmt::format("`simulate {} 1 {}{}` repeats it", plan.seed, plan.faults,
                   plan.is_gentle ? " gentle" : ""));
  CHECK(fmt::to_string(fmt::join(report.violations, "\n")) == std::string());
  return report;
}

} // namespace

TEST_CASE("every guarantee holds through 400 faults of all kinds") {
  std::map<std::string, unsigned> faults;
  std::map<std::string, unsigned> outcomes;
  for (std::uint64_t seed = 1; seed <= 4; ++seed) {
    const auto report = run_soundly({.seed = seed, .faults = 100});
    CHECK(report.history_lines > 1000);
    faults.insert(report.faults.begin(), report.faults.end());
    for (const auto& [job, counts] : report.outcomes) {
      outcomes.insert(counts.begin(), counts.end());
    }
  }
  CHECK(faults.size() == 18);
  for (const auto* const met : {"right", "node_lost", "device_lost", "rolled_back", "io"}) {
    CAPTURE(met);
    CHECK(outcomes.contains(met));
  }
}

TEST_CASE("clean restarts, short stalls and other clients' deaths lose no call and no change") {
  for (std::uint64_t seed = 1; seed <= 2; ++seed) {
    CHECK(run_soundly({.seed = seed, .faults = 90, .is_gentle = true}).faults.at("restart") > 5);
  }
}

TEST_CASE("one seed gives one history, and another seed another") {
  const auto first = run_soundly({.seed = 11, .faults = 40});
  const auto other = run_soundly({.seed = 12, .faults = 40});
  const auto again = run_soundly({.seed = 11, .faults = 40});
  CHECK(first.fingerprint == again.fingerprint);
  CHECK(first.virtual_time == again.virtual_time);
  CHECK(first.outcomes == again.outcomes);
  CHECK(first.fingerprint != other.fingerprint);
}

} // namespace gpubridge::test
