#pragma once

#include <chrono>

#include <gpubridge/testing.hpp>

#include "tests/support/check.hpp"

namespace gpubridge::test {

/// Runs `test` on a new cluster for each of the seeds from 1 to `seeds`.
template <class Test>
void with_each_seed(testing::options shape, unsigned seeds, Test test) {
  shape.seed = 1;
  must(testing::explore(shape, seeds, [&](testing::cluster& lab) {
    INFO("the seed is ", lab.seed());
    test(lab);
    return true;
  }));
}

/// Does one fault that the seed picks to any node, lets it last for up to twelve seconds, and mends
/// it.
inline void upheave(testing::cluster& lab) {
  const auto node = lab.random(lab.size());
  const auto kind = lab.random(5);
  const std::chrono::milliseconds length(lab.random(12'000));
  if (kind == 0) {
    lab.kill(node);
  } else if (kind == 1) {
    lab.power_cut(node);
  } else if (kind == 2) {
    lab.pause(node);
  } else if (kind == 3) {
    lab.partition({node});
  } else {
    std::ignore = lab.stop(node); // It may be cut off from a store that is just back.
  }
  lab.advance(length);
  if (kind == 2) {
    lab.resume(node);
  } else if (kind == 3) {
    lab.heal();
  } else {
    must(lab.restart(node));
  }
  lab.advance(std::chrono::milliseconds(lab.random(8'000)));
}

} // namespace gpubridge::test
