#include "gpu/cuda/load_gate.hpp"

#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;
using enum gpu::cuda::admitted_launches;

constexpr gpu::cuda::load_gate::time_point start{1h};

TEST_CASE("no launch is held back for a load while an earlier kernel runs") {
  gpu::cuda::load_gate gate(start);
  for (const auto waited : {0s, 1s, 100'000s}) {
    CHECK(gate.admits(start + waited, start - 1ms) == all);
  }
}

TEST_CASE("launches make way for a load for a bounded time, which grows with each round") {
  gpu::cuda::load_gate gate(start);
  CHECK(gate.admits(start + 1s, start + 990ms) == none);
  CHECK(gate.admits(start + 2s, start + 990ms) == short_ones);
  CHECK(gate.admits(start + 3s, start + 990ms) == all);
  CHECK(gate.admits(start + 3500ms, start + 990ms) == all);
  CHECK(gate.admits(start + 4s, start + 3990ms) == none);
  CHECK(gate.admits(start + 7900ms, start + 3990ms) == short_ones);
  CHECK(gate.admits(start + 8s, start + 3990ms) == all);
}

} // namespace
} // namespace gpubridge::test
