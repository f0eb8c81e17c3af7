#include "os/ids.hpp"

#include <atomic>
#include <random>

#include "os/simulated_process.hpp"

namespace gpubridge::os {

std::uint64_t random_number(std::uint64_t least, std::uint64_t most) {
  if (simulated != nullptr) {
    const auto bits = simulated->random_bits();
    return most - least == UINT64_MAX ? bits : least + (bits % (most - least + 1));
  }
  thread_local std::random_device entropy;
  return std::uniform_int_distribution(least, most)(entropy);
}

std::uint64_t next_id() {
  static std::atomic<std::uint64_t> last;
  return simulated != nullptr ? simulated->next_id() : ++last;
}

} // namespace gpubridge::os
