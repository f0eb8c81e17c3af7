#pragma once

#include <optional>

#include <gpubridge/testing.hpp>

#include "tests/node/grains/subject.hpp"

namespace gpubridge::test {

/// Runs the rest of a test case once for each of these seeds.
inline std::uint64_t by_each_seed(std::uint64_t count) {
  std::uint64_t chosen = 0;
  for (std::uint64_t seed = 1; seed <= count; ++seed) {
    SUBCASE(("seed " + std::to_string(seed)).c_str()) {
      chosen = seed;
    }
  }
  return chosen;
}

/// A simulated cluster with the types of `grain_nodes`.
struct simulated_subjects {
  /// Starts it, and gives a client of the first node.
  cluster connect(std::size_t nodes = 1, std::uint64_t seeds = 8) {
    auto types = subject_types(options, seen);
    types.insert(types.end(), more_types.begin(), more_types.end());
    return lab.emplace(testing::options{nodes, by_each_seed(seeds), std::move(types)}).connect();
  }

  grain_options options;
  std::vector<grain_type> more_types;
  std::shared_ptr<witness> seen = std::make_shared<witness>();
  std::optional<testing::cluster> lab;
};

} // namespace gpubridge::test
