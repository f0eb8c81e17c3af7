#include "gpu/cpu/runtime/machine.hpp"

#include <algorithm>
#include <fstream>
#include <thread>

#include <sched.h>
#include <unistd.h>

namespace gpubridge::gpu::cpu {

// A container sees its own control group at the root. Where it has no limit, its files say "max".

unsigned usable_cores() {
  cpu_set_t allowed;
  const unsigned cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                             ? static_cast<unsigned>(CPU_COUNT(&allowed))
                             : std::max(std::thread::hardware_concurrency(), 1U);
  unsigned quota = 0;
  unsigned period = 0;
  std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period;
  return quota > 0 && period > 0 ? std::min(cores, (quota - 1) / period + 1) : cores;
}

std::uint64_t page_bytes() {
  static const auto size_bytes = static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  return size_bytes;
}

std::string processor_model() {
  std::ifstream description("/proc/cpuinfo");
  for (std::string line; std::getline(description, line);) {
    if (const auto colon = line.find(": "); line.starts_with("model name") && colon < line.size()) {
      return line.substr(colon + 2);
    }
  }
  return {};
}

} // namespace gpubridge::gpu::cpu
