// The rebalancer's rule, among more grains than a simulated cluster could call.

#include <algorithm>
#include <array>
#include <random>

#include "actors/grains/moving/rebalancer.hpp"
#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

using actors::burden;
using actors::device_burden;
using actors::rebalancer;

constexpr double load_of_a_grain = 1e-4;
constexpr std::uint64_t memory_bytes = 1 << 30;

/// Three devices with 4,000 like grains each, and one that has just joined.
struct devices {
  /// Each sees the loads of the round before, which are off by up to `noise`. Gives the moves.
  int run(int rounds, double noise) {
    int moves = 0;
    for (; rounds != 0; --rounds) {
      std::vector<device_burden> seen;
      for (const int count : std::exchange(counts_before, counts)) {
        const double error = noise * ((static_cast<double>(dice() % 2001) / 1000) - 1);
        seen.push_back({{count * load_of_a_grain * (1 + error), 0}, memory_bytes});
      }
      for (std::size_t own = 0; own < counts.size(); ++own) {
        auto others = seen;
        others.erase(others.begin() + static_cast<std::ptrdiff_t>(own));
        const std::vector grains(counts.at(own), burden{load_of_a_grain, 0});
        for (const auto [grain, to] :
             rules.at(own).choose(seen[own], others, grains, [](auto) { return true; })) {
          --counts.at(own);
          ++counts.at(to + (to >= own ? 1 : 0));
          ++moves;
        }
      }
    }
    return moves;
  }

  std::array<int, 4> counts{4000, 4000, 4000, 0};
  std::array<int, 4> counts_before = counts;
  std::array<rebalancer, 4> rules{};
  std::mt19937 dice{1};
};

TEST_CASE_FIXTURE(devices, "within a minute a newcomer has its whole share of a steady load") {
  run(19, 0);
  CHECK(counts[3] == doctest::Approx(3000).epsilon(0.025));
  CHECK(run(20, 0) == 0);
}

TEST_CASE("loads that waver by a tenth keep no grains moving") {
  int late_moves = 0;
  for (unsigned seed = 1; seed <= 10; ++seed) {
    devices four{.dice = std::mt19937(seed)};
    four.run(19, 0.1);
    CHECK(four.counts[3] == doctest::Approx(3000).epsilon(0.1));
    late_moves += four.run(20, 0.1);
  }
  CHECK(late_moves < 10 * 12'000 / 400);
}

TEST_CASE("like grains are taken from all over the list") {
  const std::vector grains(4000, burden{load_of_a_grain, 0});
  const std::array idle{device_burden{{}, memory_bytes}};
  rebalancer rule;
  std::array<int, 4> by_quarter{};
  for (int round = 0; round < 4; ++round) {
    for (const auto [grain, to] :
         rule.choose({{0.4, 0}, memory_bytes}, idle, grains, [](auto) { return true; })) {
      ++by_quarter.at(grain / 1000);
    }
  }
  CHECK(std::ranges::min(by_quarter) > rebalancer::max_moves / 5);
}

} // namespace
} // namespace gpubridge::test
