#include <fmt/core.h>

#include <gpubridge/node.hpp>

#include "benchmarks/cuda/testbed.hpp"
#include "benchmarks/swarms/counters.hpp"

namespace gpubridge::bench {

void measure_swarm(const testbed& on) {
  const auto client = embedded({.devices = {"cuda:0"}, .data_dir = make_scratch_folder()});
  const std::uint32_t actors = on.is_stand_in() ? 20'000 : 4'000'000;
  const std::uint32_t hops = on.is_stand_in() ? 3 : 99;
  counters swarm(client, actors, {.partitions = 2});
  swarm.pass_from_all(1);
  const auto seconds = seconds_of([&] { swarm.pass_from_all(hops); });
  report(fmt::format("{}: millions of messages a second from actor to actor",
                     on.is_stand_in() ? "STAND-IN, NOT A GPU" : client.device().info().model),
         "", "", actors * (hops + 1.0) / seconds / 1e6, at_least(100));
}

} // namespace gpubridge::bench
