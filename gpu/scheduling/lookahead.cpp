#include "gpu/scheduling/lookahead.hpp"

#include <algorithm>
#include <bit>

namespace gpubridge::gpu {

using std::chrono::nanoseconds;

nanoseconds launch_time::expected() const {
  const auto count = std::max<std::int64_t>(count_.load(std::memory_order_relaxed), 1);
  return std::max(measured(), lookahead_time / count);
}

void launch_time::record(nanoseconds took) {
  measured_.store(took, std::memory_order_relaxed);
  count_.fetch_add(1, std::memory_order_relaxed);
}

launch_time& launch_times::of(const launch_operation& launch) {
  auto& by_size = by_kernel_[launch.kernel];
  const auto blocks = std::uint64_t{launch.grid.x} * launch.grid.y * launch.grid.z;
  return by_size[std::min<std::size_t>(std::bit_width(blocks) / 2, by_size.size() - 1)];
}

nanoseconds timed_launches::add(launch_time& launch) {
  // One that has never been timed takes the blame for a long wait.
  const auto share = launch.expected();
  const auto known = launch.measured();
  entries_.push_back(
      {&launch, static_cast<double>((known.count() > 0 ? known : share).count()) + 1});
  expected_ += share;
  return share;
}

void timed_launches::finish(nanoseconds took) {
  double total = 0;
  for (const entry& each : entries_) {
    total += each.weight;
  }
  for (const entry& each : entries_) {
    each.launch->record(std::chrono::ceil<nanoseconds>(took * (each.weight / total)));
  }
  entries_.clear();
  expected_ = {};
}

} // namespace gpubridge::gpu
