#pragma once

// A `call_grain` with no ticket and one of these methods is for the node itself; see admin.hpp.

#include <string_view>

#include "messages/grains.hpp"

namespace gpubridge::messages::admin {

/// Tells of grains, but nothing of what they have saved. Any client may call it.
inline constexpr std::string_view inspect = "gpubridge.inspect";
/// Reads or changes saved state. With TLS it needs a node's certificate.
inline constexpr std::string_view administer = "gpubridge.administer";

inline bool is_for_the_node(const call_grain& call) {
  return call.ticket.entry == 0 && (call.method == inspect || call.method == administer);
}

} // namespace gpubridge::messages::admin
