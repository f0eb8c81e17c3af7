// See docs/faults.md.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "os/log.hpp"
#include "tests/node/endurance/faults.hpp"
#include "tests/node/endurance/loads.hpp"
#include "tests/node/endurance/setting.hpp"
#include "tests/node/grains/journal_callers.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

constexpr unsigned faults_a_storm = 12;
constexpr std::uint64_t max_resident_bytes = std::uint64_t{1} << 30U;

void check_whole(testbed& bed) {
  for (std::size_t node = 0; node < testbed::nodes; ++node) {
    CAPTURE(node);
    bed.process(node).address();
    REQUIRE(eventually([&] {
      REQUIRE(is_running(bed.process(node).id()));
      return bed.connect(node).devices().size() == testbed::nodes;
    }));
    CHECK(usage_of(bed.process(node).id()).resident_bytes < max_resident_bytes);
  }
}

/// All but what the grains hold, which is one small buffer each, with its margins.
void check_memory_is_freed(const cluster& client) {
  for (const auto& device : client.devices()) {
    CAPTURE(device.info().node);
    std::uint64_t used_bytes = 0;
    const bool is_freed = eventually([&] {
      used_bytes = device.info().memory_bytes - must(device.memory().get()).free_bytes;
      return used_bytes <= journal_callers::grains * 4608;
    });
    CHECK_MESSAGE(is_freed, used_bytes, " bytes are still in use");
  }
}

void check_history(const std::vector<history_line>& history) {
  // A frozen process may have found that it can start a call, and not yet have said so.
  const auto violations = violations_in(history, 1);
  CHECK_MESSAGE(violations.empty(), fmt::to_string(fmt::join(violations, "\n")));
  std::map<std::string, unsigned> events;
  for (const auto& line : history) {
    ++events[line.event];
  }
  fmt::print("grains: {}\n", events);
}

TEST_CASE("every guarantee holds through a storm of faults") {
  move_into_namespaces();
  os::configure_log({.level = os::log_level::error});
  const auto seed = setting("CHAOS_SEED", 1);
  const auto faults = static_cast<unsigned>(setting("CHAOS_FAULTS", faults_a_storm));
  const auto records =
      os::own_executable().parent_path().parent_path() / "chaos" / std::to_string(seed);
  fmt::print("seed {}; the logs and the history are in {}\n", seed, records.string());
  testbed bed(records);
  check_error(connect(testbed::address(0)).ready().get(), errc::not_trusted);
  check_whole(bed);
  {
    const loads work(bed, seed);
    const journal_callers callers([&](int caller) { return bed.connect(caller); }, 200ms);
    const auto check_progress = [&] {
      REQUIRE(work.find_stuck().value_or("none") == "none");
      REQUIRE(callers.make_progress());
    };
    check_progress();
    saboteur fate(bed, seed);
    for (unsigned done = 0; done < faults; done += faults_a_storm) {
      fate.strike(std::min(faults_a_storm, faults - done));
      check_whole(bed);
      check_progress();
    }
    fmt::print("faults: {}\n", fate.counts());
    for (const auto& [name, outcomes] : work.outcomes()) {
      fmt::print("{}: {}\n", name, outcomes);
    }
  }
  check_history(bed.history());
  check_memory_is_freed(bed.connect(0));
}

} // namespace
} // namespace gpubridge::test
