#pragma once

#include "client/arrays/statistics/summary.hpp"

namespace gpubridge::client {

/// As in grouping.cu.
inline constexpr std::uint64_t keyed_leaf = 65536;

/// What makes the groups: a formula, or the places in the result of a reduction along an axis.
using group_keys = std::variant<formula_code, axis_split>;

struct grouping_options {
  /// Up to this many bytes of records all go to one device.
  std::uint64_t gathered_bytes = std::uint64_t{4} << 20U;
  /// The threads in a team, or 0 for what suits each device.
  std::uint32_t lanes = 0;

  // Values may come in batches of multiples of `keyed_leaf`, with the same bits as all at once.

  /// The index of this batch's first element, and the records of all before it.
  std::uint64_t first = 0;
  shared_bytes earlier{};
  /// In place of arrays, as data that follows each other.
  bool gives_records = false;
};

/// Gives the keys, and then an array for each statistic, which are all quantiles or none. `arrays`
/// have one shape, and are those of `values` and then those of the keys.
future<joint_result> reduce_groups(const array_list& arrays, const group_keys& keys,
                                   const formula_code& values, std::span<const statistic> wanted,
                                   const grouping_options& options = {});

} // namespace gpubridge::client
