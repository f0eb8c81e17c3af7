#pragma once

#include <gpubridge/grain_type.hpp>
#include <gpubridge/limits.hpp>

#include "messages/topics.hpp"

namespace gpubridge::actors {

/// The built-in type of messages/topics.hpp.
grain_type topic_grain(const node_limits& limits);

/// By the fields that a topic has saved. False where they cannot be read.
bool topic_has_subscriber(std::span<const std::byte> fields, std::string_view grain);

struct topic_summary {
  std::vector<messages::topic::subscriber> subscribers;
  /// Those that it took along when it last left its node.
  std::size_t saved_messages = 0;
};

result<topic_summary> summarise_topic(std::span<const std::byte> fields);

} // namespace gpubridge::actors
