#pragma once

#include <gpubridge/cluster.hpp>
#include <gpubridge/statistics.hpp>

#include "cli/arrays/array_output.hpp"
#include "cli/arrays/file_set.hpp"

namespace gpubridge::cli {

/// What a map calls the files, in their order.
inline constexpr std::string_view file_names = "xyzwvuts";

struct reduction_request {
  statistic wanted = statistic::sum;
  std::string map{};
  std::optional<int> axis{};
  /// Whether the last file has keys.
  bool has_keys = false;
};

/// All that is wrong with it and can be known before the data is read.
result<void> check_request(const reduction_request& request, file_set& inputs);

/// Streams the files through the devices, unless it is for a quantile, which needs them all there.
/// Gives each device's part in the work.
result<std::vector<reducer_portion>> reduce_files(const cluster& nodes,
                                                  const reduction_request& request,
                                                  file_set& inputs, array_output& values,
                                                  array_output& keys);

} // namespace gpubridge::cli
