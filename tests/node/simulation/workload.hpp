#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace gpubridge::test {

struct workload_plan {
  std::uint64_t seed = 0;
  unsigned faults = 100;
  std::size_t nodes = 5;
  /// Only what must lose nothing: clean stops, short pauses and cuts, and the deaths of clients.
  bool is_gentle = false;
  /// Prints each fault and failure on stderr.
  bool narrates = false;
};

struct workload_report {
  /// Each guarantee that was broken.
  std::vector<std::string> violations;
  std::uint64_t fingerprint = 0;
  std::chrono::nanoseconds virtual_time{};
  std::size_t history_lines = 0;
  std::map<std::string, unsigned> faults;
  /// By the job, how often each outcome came.
  std::map<std::string, std::map<std::string, unsigned>> outcomes;
};

/// Strikes a simulated cluster with faults while jobs run on it. Every few faults it mends them
/// all, and each job must then succeed again. It stops at the first violation that it sees.
workload_report run_workload(const workload_plan& plan);

} // namespace gpubridge::test
