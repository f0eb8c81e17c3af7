#include "benchmarks/harness.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <vector>

#include <fmt/core.h>

#include "os/temporary_folder.hpp"

namespace gpubridge::bench {

namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

std::string figure_text(double value) {
  return value >= 100 ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
}

} // namespace

double seconds_of(const std::function<void()>& work) {
  const auto began = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

round timed(std::function<void()> work) {
  return [work = std::move(work)] { return seconds_of(work); };
}

round mean_of(int count, std::function<void()> work) {
  return [count, work = std::move(work)] {
    return seconds_of([&] {
             for (int index = 0; index < count; ++index) {
               work();
             }
           }) /
           count;
  };
}

double resident_mib(int process, std::string_view key) {
  std::ifstream text(fmt::format("/proc/{}/status", process));
  for (std::string word; text >> word;) {
    if (double kibibytes = 0; word == key && text >> kibibytes) {
      return kibibytes / 1024;
    }
  }
  die(fmt::format("/proc has no {}", key));
}

double network_counter(const std::string& table, std::string_view counter) {
  std::ifstream lines("/proc/net/" + table);
  for (std::string names, values; std::getline(lines, names) && std::getline(lines, values);) {
    std::istringstream each_name(names);
    std::istringstream each_value(values);
    for (std::string name, value; each_name >> name && each_value >> value;) {
      if (name == counter) {
        return std::stod(value);
      }
    }
  }
  die(fmt::format("/proc/net/{} has no {}", table, counter));
}

timings compare(const round& ours, const round& baseline, int rounds) {
  ours();
  baseline();
  std::vector<double> our_times;
  std::vector<double> baseline_times;
  for (int index = 0; index < rounds; ++index) {
    our_times.push_back(ours());
    baseline_times.push_back(baseline());
  }
  return {median(std::move(our_times)), median(std::move(baseline_times))};
}

void report(std::string_view name, std::string_view ours, std::string_view baseline, double figure,
            target wanted) {
  static bool has_head = false;
  if (!std::exchange(has_head, true)) {
    fmt::print("| Benchmark | gpubridge | Baseline | Figure | Target |\n| --- | --- | --- | --- | "
               "--- |\n");
  }
  const bool is_floor = wanted.side == target::bound::at_least;
  const bool met = is_floor ? figure >= wanted.value : figure <= wanted.value;
  fmt::print("| {} | {} | {} | {} | {} {}{} |\n", name, ours, baseline, figure_text(figure),
             is_floor ? "≥" : "≤", figure_text(wanted.value), met ? "" : ", MISSED");
  std::fflush(stdout);
}

std::string rate_text(double bytes, double seconds) {
  return figure_text(bytes / seconds / 1e9) + " GB/s";
}

std::string time_text(double seconds) {
  return seconds < 1e-3 ? figure_text(seconds * 1e6) + " µs" : figure_text(seconds * 1e3) + " ms";
}

std::filesystem::path make_scratch_folder() {
  static std::vector<os::temporary_folder> removed_at_exit;
  return removed_at_exit.emplace_back(must(os::temporary_folder::make("bench"))).path();
}

void die(std::string_view reason) {
  fmt::print(stderr, "the benchmark failed: {}\n", reason);
  std::exit(1);
}

} // namespace gpubridge::bench
