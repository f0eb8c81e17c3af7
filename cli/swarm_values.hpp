#pragma once

// A swarm's keys, messages and answers as text. A value is a JSON number or boolean, or an array of
// them in the order of the struct's members, nested in any way.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <gpubridge/swarm.hpp>

namespace gpubridge::cli {

/// Digits are that number. A plain word and a JSON string are texts. What could be a mangled number
/// or a line with other separators is refused, as it would reach the wrong actor.
result<std::uint64_t> parse_key(std::string_view text);

/// Appends it to `messages`. An empty text stands for no message.
result<void> parse_message(std::string_view text, const handler_info& handler, bytes& messages);

/// JSON, in which a float that is not finite is a string.
std::string format_value(std::span<const std::byte> value, const value_layout& layout);

/// As in "i64" or "[u64, f32, f32]".
std::string format_layout(const value_layout& layout);

struct message_list {
  std::vector<std::uint64_t> keys;
  bytes messages;
};

/// Each line that is not blank has a key and then its message. Errors name the line.
result<message_list> parse_lines(std::string_view text, const handler_info& handler);

} // namespace gpubridge::cli
