#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <gpubridge/cluster.hpp>

namespace gpubridge::test {

/// Work that checks its own answers, for a thread to repeat while faults strike.
struct repeated_job {
  std::string name;
  /// It fails as the work did, or with `errc::internal` where a guarantee is broken.
  std::function<result<void>()> attempt;
  std::chrono::milliseconds pause;
};

struct job_setting {
  /// A new client, of the node that any number picks.
  std::function<cluster(std::uint64_t)> connect;
  /// Then no kernel is endless, and few sources are new.
  bool is_simulated = false;
};

/// Launches, copies, claims, compiles, bad kernels, reductions, collectives and loops, each with a
/// client.
std::vector<repeated_job> device_jobs(const job_setting& setting, std::uint64_t seed);

/// Whether one of those may fail so, when nodes and compilers are lost.
bool is_from_a_fault(errc code);

/// Throws `bad_result` with `errc::internal` unless it holds.
void expect(bool holds, const std::string& promise);

} // namespace gpubridge::test
