#pragma once

#include <gpubridge/grain_type.hpp>
#include <gpubridge/limits.hpp>

namespace gpubridge::actors {

/// The built-in type of messages/topics.hpp.
grain_type topic_grain(const node_limits& limits);

/// By the fields that a topic has saved. False where they cannot be read.
bool topic_has_subscriber(std::span<const std::byte> fields, std::string_view grain);

} // namespace gpubridge::actors
