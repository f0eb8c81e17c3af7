#pragma once

#include <algorithm>
#include <string_view>

namespace gpubridge::gpu {

/// Splits PTX into words, numbers, directives (".global"), strings and single signs, without its
/// comments. An instruction keeps its modifiers: "ld.shared::cta.u32" is one word.
class ptx_tokens {
public:
  explicit ptx_tokens(std::string_view text) : rest_(text) {}

  /// Empty at the end. Tokens point into the text.
  std::string_view next() {
    skip_space();
    const auto token = rest_.substr(0, rest_.empty() ? 0 : token_length());
    rest_.remove_prefix(token.size());
    return token;
  }

  std::string_view peek() const { return ptx_tokens(*this).next(); }

  /// For the directives that end with their line.
  void skip_line() { rest_.remove_prefix(std::min(rest_.find('\n'), rest_.size())); }

  const char* position() const { return rest_.data(); }

  static bool is_name(std::string_view token) { return !token.empty() && starts_name(token[0]); }

  /// The letter of a prefix such as 0x, in lower case.
  static char radix_letter(std::string_view number) {
    return number.size() > 2 && number[0] == '0' ? static_cast<char>(number[1] | 0x20) : ' ';
  }

private:
  static bool is_digit(char c) { return c >= '0' && c <= '9'; }

  static bool starts_name(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' || c == '%';
  }

  void skip_space() {
    while (!rest_.empty()) {
      if (static_cast<unsigned char>(rest_[0]) <= ' ') {
        rest_.remove_prefix(1);
      } else if (rest_.starts_with("//")) {
        skip_line();
      } else if (rest_.starts_with("/*")) {
        rest_.remove_prefix(std::min(rest_.find("*/", 2), rest_.size() - 2) + 2);
      } else {
        return;
      }
    }
  }

  std::size_t token_length() const {
    if (rest_[0] == '"') {
      return std::min(rest_.find_first_of("\"\n", 1), rest_.size() - 1) + 1;
    }
    const bool is_decimal = is_digit(rest_[0]) && radix_letter(rest_) < 'a';
    std::size_t length = 0;
    while (length < rest_.size()) {
      const char c = rest_[length];
      // Directives may be written without spaces between them, as in ".reg.b32".
      if (starts_name(c) || is_digit(c) || (c == '.' && (length == 0 || rest_[0] != '.')) ||
          (is_decimal && (c == '-' || c == '+') && (rest_[length - 1] | 0x20) == 'e')) {
        ++length;
      } else if (rest_.substr(length, 2) == "::") {
        length += 2;
      } else {
        break;
      }
    }
    return std::max<std::size_t>(length, 1);
  }

  std::string_view rest_;
};

} // namespace gpubridge::gpu
