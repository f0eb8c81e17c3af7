#include "gpu/cpu/runtime/brief_work.hpp"

#include <algorithm>

#include "gpu/cpu/runtime/loaded_object.hpp"

namespace gpubridge::gpu::cpu {
namespace {

// Costs are in instructions of one warp, each of a few nanoseconds.
constexpr std::uint64_t max_cost = 4096;
constexpr std::uint64_t too_costly = max_cost + 1;
constexpr std::uint64_t operation_cost = 32;
constexpr std::uint64_t launch_cost = 256;
constexpr std::uint64_t bytes_an_instruction = 32;

/// A larger one is slow to free, should this be its last use.
constexpr std::uint64_t max_freed_bytes = std::uint64_t{1} << 20U;

bool is_at_hand(const std::shared_ptr<memory>& used) {
  return static_cast<const buffer&>(*used).is_committed() &&
         (used.use_count() > 1 || used->size_bytes() <= max_freed_bytes);
}

std::uint64_t cost_of_transfer(const std::shared_ptr<memory>& used, std::uint64_t size_bytes) {
  return is_at_hand(used) ? size_bytes / bytes_an_instruction : too_costly;
}

std::uint64_t cost_of(const write_operation& write) {
  return cost_of_transfer(write.to, write.data.size());
}

std::uint64_t cost_of(const read_operation& read) {
  return cost_of_transfer(read.from, read.destination.size());
}

std::uint64_t cost_of(const copy_operation& copy) {
  return cost_of_transfer(copy.from, 0) + cost_of_transfer(copy.to, copy.size_bytes);
}

std::uint64_t cost_of(const fill_operation& fill) {
  return cost_of_transfer(fill.to, fill.size_bytes);
}

std::uint64_t cost_of(const launch_operation& launch) {
  const auto& kernel = static_cast<const loaded_object&>(*launch.code).kernel(launch.kernel);
  const auto [grid, block] = std::pair(launch.grid, launch.block);
  const auto blocks = std::uint64_t{grid.x} * grid.y * grid.z;
  if (kernel.straight_instructions == 0 || blocks > max_cost ||
      !std::ranges::all_of(launch.buffers, is_at_hand)) {
    return too_costly;
  }
  const auto warps = blocks * ((block.x + abi::warp_size - 1) / abi::warp_size) * block.y * block.z;
  return launch_cost + (warps * kernel.straight_instructions) +
         ((kernel.shared_bytes + launch.dynamic_shared_bytes) / bytes_an_instruction);
}

template <class Other>
std::uint64_t cost_of(const Other& /*other*/) {
  return std::is_same_v<Other, clock_operation> || std::is_same_v<Other, signal_operation>
             ? 0
             : too_costly;
}

} // namespace

bool is_brief(std::span<const operation> work) {
  std::uint64_t cost = 0;
  for (auto next = work.begin(); next != work.end() && cost <= max_cost; ++next) {
    for_each_step(*next, [&](const operation& step) {
      if (cost <= max_cost) {
        cost += operation_cost + std::visit([](const auto& each) { return cost_of(each); }, step);
      }
    });
  }
  return cost <= max_cost;
}

bool is_brief(const launch_operation& launch) {
  return cost_of(launch) <= max_cost;
}

} // namespace gpubridge::gpu::cpu
