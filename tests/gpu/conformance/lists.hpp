#pragma once

#include <set>

#include "tests/gpu/conformance/rig.hpp"

namespace gpubridge::test {

/// Makes the replays of one list.
class recorded_list {
public:
  /// The indices of the steps whose values differ between replays.
  explicit recorded_list(std::set<std::size_t> varying = {}) : varying_(std::move(varying)) {}

  gpu::list_operation replay(const batch& work) const {
    const auto steps = std::make_shared<std::vector<std::shared_ptr<const gpu::list_step>>>();
    for (const gpu::operation& each : work) {
      steps->push_back(
          std::make_shared<gpu::list_step>(gpu::list_step{each, varying_.contains(steps->size())}));
    }
    return {identity_, steps, std::make_shared<gpu::list_report>()};
  }

private:
  std::set<std::size_t> varying_;
  std::shared_ptr<gpu::list_identity> identity_ = std::make_shared<gpu::list_identity>();
};

template <class T>
gpu::fill_operation fill_with(memory_ptr to, std::uint64_t offset, std::size_t count, T value) {
  const auto raw = std::as_bytes(std::span(&value, 1));
  return {std::move(to), offset, count * sizeof value, {raw.begin(), raw.end()}};
}

/// On a device with graphs, replays `work` until some of it has run as one.
inline gpu::list_report replay_until_graph(gpu::stream& stream, const recorded_list& list,
                                           const batch& work) {
  const auto deadline = std::chrono::steady_clock::now() + rig_patience;
  while (true) {
    const auto next = list.replay(work);
    must(submit(stream, {next}).get());
    if (next.report->steps_in_graphs > 0) {
      return *next.report;
    }
    if (std::chrono::steady_clock::now() > deadline) {
      FAIL("the list never ran as a graph: ", next.report->reason);
    }
  }
}

} // namespace gpubridge::test
