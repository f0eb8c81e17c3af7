#pragma once

#include <string>
#include <string_view>

#include <gpubridge/cluster.hpp>

#include "benchmarks/cuda/bare_driver.hpp"
#include "benchmarks/harness.hpp"

namespace gpubridge::bench {

/// The first GPU, through an embedded node and through the bare driver.
class testbed {
public:
  testbed();

  const cluster& ours() const { return ours_; }
  const bare_driver& bare() const { return bare_; }

  /// The tests' stand-in driver checks the benchmarks' code and answers, on less work. Its times
  /// say nothing about any GPU.
  bool is_stand_in() const { return is_stand_in_; }
  std::size_t scaled(std::size_t amount) const { return is_stand_in_ ? amount / 16 : amount; }

  timings compare(const round& ours, const round& baseline) const;

  /// A row whose figure is our rate as a share of the baseline's. On the stand-in, each row says
  /// so, since rows get copied without their heading.
  void report(std::string_view name, std::string_view ours, std::string_view baseline,
              timings measured, double least_share) const;

  /// For the stand-in, where CUB cannot run: a row whose figure is the launches that `work` takes.
  /// More than `most` end the program.
  void report_launches(std::string_view name, const round& work, std::uint64_t most) const;

private:
  cluster ours_;
  bool is_stand_in_;
  bare_driver bare_;
};

void compare_launches(const testbed& on);
void compare_copies(const testbed& on);
void compare_peer_copies(const testbed& on);
void measure_swarm(const testbed& on);

/// False where a real GPU's arrays have no baseline, after saying why.
[[nodiscard]] bool compare_arrays(const testbed& on);

} // namespace gpubridge::bench
