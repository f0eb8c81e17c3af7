#pragma once

#include "client/arrays/statistics/summary.hpp"

namespace gpubridge::client {

/// The passes that find quantiles along an axis. kernels/bisecting.cu has the method.
class bisection {
public:
  /// Each quantile has passes of its own, so many are found sooner by sorting.
  static bool suits(std::span<const statistic> wanted, const axis_split& along);

  bisection(const cluster& owner, const formula_code& values, std::span<const statistic> wanted,
            const axis_split& along);

  /// Has `pass` queue each reduction. It gets the sinks of `summary::sink_for`, one for each queue
  /// that has results. Where only the first has, all the queues count for those.
  void run(const std::vector<queue>& queues, std::span<const result_sink> sinks,
           const std::function<void(const summary&)>& pass) const;

  const summary& steps() const { return steps_; }

private:
  std::uint32_t bits_;
  std::uint32_t length_;
  summary steps_;
};

} // namespace gpubridge::client
