#pragma once

#include <optional>
#include <string_view>

namespace gpubridge::messages {

struct cpp_token {
  std::string_view text;
  /// Of a literal, what lies within its quotes and any raw delimiters.
  std::string_view body{};
  /// It starts with L, u, U or u8.
  bool has_encoding = false;
  std::optional<std::string_view> raw_delimiter{};
};

/// Without its end, and with the lines that backslashes join to it.
std::string_view rest_of_line(std::string_view text);

/// Takes a word, a literal, a comment, a line that names a file, or else one character. `text` is
/// not empty, and need not be valid.
cpp_token take_token(std::string_view& text);

} // namespace gpubridge::messages
