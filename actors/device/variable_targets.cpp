#include "actors/device/variable_targets.hpp"

#include <algorithm>

namespace gpubridge::actors {

std::uint64_t variable_targets::begin(std::uint64_t address, std::uint64_t size_bytes,
                                      memories targets) {
  assignments_.push_back({address, size_bytes, std::move(targets), ++clock_});
  return clock_;
}

void variable_targets::end(std::uint64_t number, bool has_succeeded) {
  auto& ended = *std::ranges::find(assignments_, number, &assignment::begun_at);
  ended.ended_at = ++clock_;
  const auto first = ended.address;
  const auto last = first + ended.size_bytes;
  std::erase_if(assignments_, [&](const assignment& each) {
    return (each.begun_at == number && each.targets.empty()) ||
           (has_succeeded && each.ended_at < number && each.address >= first &&
            each.address + each.size_bytes <= last);
  });
}

void variable_targets::append_to(memories& reached) const {
  for (const auto& each : assignments_) {
    reached.insert(reached.end(), each.targets.begin(), each.targets.end());
  }
}

} // namespace gpubridge::actors
