#include "os/allotment.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <string>
#include <thread>

#include <sched.h>
#include <unistd.h>

#include "os/child_process.hpp"
#include "os/text.hpp"

namespace gpubridge::os {

namespace {

namespace fs = std::filesystem;

/// The first two of a file. What is missing, negative or "max" is 0.
std::pair<std::uint64_t, std::uint64_t> numbers_in(const fs::path& file) {
  std::string first;
  std::string second;
  std::ifstream(file) >> first >> second;
  return {whole_number<std::uint64_t>(first).value_or(0),
          whole_number<std::uint64_t>(second).value_or(0)};
}

/// The shell that `salloc` opens on a login machine has a job's variables too, but not this one.
bool runs_under_slurm() {
  return !variable("SLURMD_NODENAME").empty();
}

/// 0 if it is not set.
std::uint64_t slurm_number(const char* name) {
  return runs_under_slurm() ? whole_number<std::uint32_t>(variable(name)).value_or(0) : 0;
}

std::uint64_t slurm_cores() {
  const auto of_task = slurm_number("SLURM_CPUS_PER_TASK");
  return of_task != 0 ? of_task : slurm_number("SLURM_CPUS_ON_NODE");
}

/// The lowest of some limits, of which 0 stands for none.
struct lowest {
  void add(std::uint64_t limit) {
    if (limit != 0) {
      value = std::min(value, limit);
    }
  }

  std::uint64_t value;
};

} // namespace

std::vector<fs::path> control_groups(const std::string& controller, const fs::path& root) {
  const auto top = root / "sys/fs/cgroup";
  std::vector<fs::path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    if (!controllers.empty() && !contains("," + controllers + ",", "," + controller + ",")) {
      continue;
    }
    std::error_code absent;
    auto folder = fs::exists(top / controllers, absent) ? top / controllers : top / controller;
    folders.push_back(folder);
    for (const auto& step : fs::path(path).relative_path()) {
      folders.push_back(folder /= step);
    }
  }
  return folders;
}

unsigned allotted_cores(const fs::path& root) {
  lowest cores{std::max(std::thread::hardware_concurrency(), 1U)};
  if (cpu_set_t allowed; ::sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    cores.value = CPU_COUNT(&allowed);
  }
  const auto add_quota = [&](std::uint64_t quota, std::uint64_t period) {
    cores.add(period != 0 ? (quota + period - 1) / period : 0);
  };
  for (const auto& group : control_groups("cpu", root)) {
    std::apply(add_quota, numbers_in(group / "cpu.max"));
    add_quota(numbers_in(group / "cpu.cfs_quota_us").first,
              numbers_in(group / "cpu.cfs_period_us").first);
  }
  cores.add(slurm_cores());
  return static_cast<unsigned>(cores.value);
}

std::optional<std::uint64_t> allotted_memory_bytes(const fs::path& root) {
  // Version 1 gives a huge number for no limit.
  const auto physical_bytes =
      static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  lowest memory{physical_bytes};
  for (const auto& group : control_groups("memory", root)) {
    // Above memory.high, the kernel slows a process to a crawl.
    for (const auto* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      memory.add(numbers_in(group / name).first);
    }
  }
  memory.add(slurm_number("SLURM_MEM_PER_NODE") << 20U);
  memory.add((slurm_number("SLURM_MEM_PER_CPU") * slurm_cores()) << 20U);
  memory.add((slurm_number("SLURM_MEM_PER_GPU") * slurm_number("SLURM_GPUS_ON_NODE")) << 20U);
  return memory.value < physical_bytes ? std::optional(memory.value) : std::nullopt;
}

std::vector<unsigned> allotted_gpus(unsigned count) {
  std::vector<unsigned> ordinals(count);
  std::iota(ordinals.begin(), ordinals.end(), 0U);
  // The driver has applied that variable.
  if (!runs_under_slurm() || std::getenv("CUDA_VISIBLE_DEVICES") != nullptr) {
    return ordinals;
  }
  const auto of_step = variable("SLURM_STEP_GPUS");
  const auto listed = of_step.empty() ? variable("SLURM_JOB_GPUS") : of_step;
  const auto given = listed.empty() ? std::vector<std::string_view>() : split_at(listed, ',');
  // Slurm counts all of the machine's GPUs, and the driver only those that no control group hides.
  if (given.size() < count) {
    std::erase_if(ordinals, [&](unsigned ordinal) {
      return std::ranges::count(given, std::to_string(ordinal)) == 0;
    });
  }
  return ordinals;
}

} // namespace gpubridge::os
