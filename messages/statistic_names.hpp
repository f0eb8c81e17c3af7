#pragma once

// What the command line and Python call the statistics.

#include <string_view>

#include <gpubridge/statistics.hpp>

namespace gpubridge::messages {

struct named_operation {
  bool takes_fraction() const { return name.ends_with("quantile"); }

  std::string_view name;
  statistic::kind which = statistic::sum;
};

inline constexpr std::string_view operation_names =
    "sum, min, max, mean, argmin, argmax, variance, stddev, median or quantile, any of those after "
    "\"nan\" to skip NaN, or count, size, any or all";

result<named_operation> parse_operation(std::string_view text);

} // namespace gpubridge::messages
