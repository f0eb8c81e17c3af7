#include "gpu/scheduling/lookahead.hpp"

#include "tests/support/check.hpp"

namespace gpubridge::test {
namespace {

using namespace std::chrono_literals;

void run_alone(gpu::launch_time& launch, std::chrono::nanoseconds took) {
  gpu::timed_launches timed;
  timed.add(launch);
  timed.finish(took);
}

TEST_CASE("a kernel earns its lookahead by quick runs, and loses it by a long one") {
  gpu::launch_time launch;
  CHECK((launch.expected() == gpu::lookahead_time));
  run_alone(launch, 5us);
  CHECK((launch.expected() == gpu::lookahead_time));
  for (int count = 1; count < 1000; ++count) {
    run_alone(launch, 5us);
  }
  CHECK((launch.expected() == gpu::lookahead_time / 1000));
  run_alone(launch, 100ms);
  CHECK((launch.expected() == 100ms));
}

TEST_CASE("launches that end together keep their proportions, and each size has its own time") {
  gpu::launch_times times(1);
  auto& small = times.of({nullptr, 0, {1}, {}, 0, {}, {}});
  auto& large = times.of({nullptr, 0, {1000, 1000}, {}, 0, {}, {}});
  run_alone(small, 1ms);
  run_alone(large, 9ms);
  gpu::timed_launches timed;
  timed.add(small);
  timed.add(large);
  timed.finish(20ms);
  CHECK((std::chrono::round<std::chrono::microseconds>(small.measured()) == 2ms));
  CHECK((std::chrono::round<std::chrono::microseconds>(large.measured()) == 18ms));
}

} // namespace
} // namespace gpubridge::test
