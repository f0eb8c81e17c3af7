#include "gpu/cpu/runtime/machine.hpp"

#include <fstream>

#include <unistd.h>

namespace gpubridge::gpu::cpu {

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
