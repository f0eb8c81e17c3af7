#pragma once

#include <atomic>
#include <cstdint>

#include <gpubridge/cluster.hpp>

namespace gpubridge::client {

/// The calls of one grain that have not ended. Safe to use from any thread.
struct open_calls {
  std::atomic<std::uint64_t> all = 0;
  /// Those to other grains that it made while `is_marking`.
  std::atomic<std::uint64_t> marked = 0;
  std::atomic<bool> is_marking = false;
};

namespace hosting {

/// Of a client from `as_grain`, and valid as long as that.
open_calls& tally_of_calls(const cluster& grain);

} // namespace hosting

} // namespace gpubridge::client
