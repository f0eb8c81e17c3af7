#pragma once

// Which grains a swarm has, and which of them has a key. Stored swarms depend on all of it.

#include <cstdint>
#include <string>
#include <string_view>

namespace gpubridge::messages::swarm {

inline constexpr const char* type = "gpubridge.swarm";
inline constexpr const char* partition_type = "gpubridge.swarm_partition";

/// A `call_grain` with no ticket and this method is for the node itself. A node without grain types
/// then takes up the cluster's state folder, and lists `type` from then on.
inline constexpr std::string_view host_swarms = "gpubridge.host_swarms";

inline constexpr std::size_t max_name_bytes = 1000;

inline bool is_swarm_type(std::string_view name) {
  return name == type || name == partition_type;
}

inline std::string partition_key(const std::string& swarm, std::uint32_t index) {
  return swarm + "#" + std::to_string(index);
}

} // namespace gpubridge::messages::swarm
