#pragma once

#include <deque>

#include "client/arrays/statistics/summary.hpp"
#include "client/streams/job_balancer.hpp"

namespace gpubridge::client {

/// A reduction of all values or along an axis, of arrays that arrive chunk by chunk and need fit no
/// memory. It has the bits of the same on resident arrays, also when devices are lost on the way.
/// For one plain thread.
class streamed_summary {
public:
  /// Takes the next elements of the result.
  using output = std::function<result<void>(dtype, std::span<const std::byte>)>;

  /// `element_bytes` has an entry for each array. The statistic is no quantile.
  streamed_summary(const cluster& owner, const formula_code& values,
                   std::vector<std::uint64_t> element_bytes, const statistic& wanted,
                   const std::optional<axis_split>& along, output take);
  streamed_summary(const streamed_summary&) = delete;
  streamed_summary& operator=(const streamed_summary&) = delete;
  ~streamed_summary();

  /// Every chunk but the last has so many.
  std::uint64_t chunk_elements() const { return chunk_elements_; }

  /// A chunk of each array. It waits while the devices are behind.
  result<void> feed(const std::vector<shared_bytes>& chunks);
  /// After at least one chunk, which may be empty.
  result<void> finish();

  std::vector<reducer_portion> portions() const { return balancer_->portions(); }

private:
  result<void> collect_oldest();
  result<void> add_row(std::size_t level, const bytes& states);
  future<bytes> merge(bytes rows, bool is_last) const;
  result<void> give(const bytes& typed) const;

  const summary steps_;
  const std::vector<std::uint64_t> element_bytes_;
  /// The elements of a slab, where a chunk has whole ones; otherwise 0.
  const std::uint64_t slab_elements_;
  const output take_;
  const std::shared_ptr<job_balancer> balancer_;
  std::uint64_t chunk_elements_ = 0;
  std::size_t chunks_in_flight_ = 0;
  std::uint64_t fed_elements_ = 0;
  std::deque<future<bytes>> in_flight_;
  /// The rows of states that wait at each level of the tree.
  std::vector<bytes> levels_;
};

} // namespace gpubridge::client
