#pragma once

#include <optional>
#include <vector>

#include <gpubridge/stream.hpp>

#include "client/streams/job_balancer.hpp"

namespace gpubridge::client {

/// Stages that a batch passes on one device, between one upload and one download. It holds no
/// anchor.
class device_stages : public std::enable_shared_from_this<device_stages> {
public:
  /// Nothing follows a reduction.
  bool is_complete() const { return reduction_.has_value(); }

  result<void> add(detail::kernel_stage next);
  result<void> add(const cluster& owner, const detail::reduce_stage& last);

  device_job job_for(shared_bytes items, bool is_repeatable) const;

private:
  future<bytes> run(job_slot& free, const shared_bytes& items) const;
  const detail::element& input() const {
    return kernels_.empty() ? reduction_->first.in : kernels_.front().in;
  }

  std::vector<detail::kernel_stage> kernels_;
  std::optional<std::pair<detail::reduce_stage, tile_pass>> reduction_;
};

} // namespace gpubridge::client
