#pragma once

#include <string_view>

namespace gpubridge::messages {

/// Ends an entry of `kernel_info::unsupported` for what the program lacks, rather than the device.
inline constexpr std::string_view missing_definition_suffix = ", which no file defines";

inline bool is_missing_definition(std::string_view feature) {
  return feature.ends_with(missing_definition_suffix);
}

} // namespace gpubridge::messages
