#pragma once

// Small operations on text, for every layer.

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gpubridge {

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

inline bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

inline bool is_identifier_character(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blank = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(blank), text.size()));
  return text.substr(0, text.find_last_not_of(blank) + 1);
}

/// Removes `prefix` if `text` starts with it, and says whether it did.
inline bool consume(std::string_view& text, std::string_view prefix) {
  const bool present = text.starts_with(prefix);
  text.remove_prefix(present ? prefix.size() : 0);
  return present;
}

/// Removes and returns all before the first `separator`, which goes too.
inline std::string_view take_until(std::string_view& text, char separator) {
  const auto part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

inline std::string_view take_identifier(std::string_view& text) {
  const auto word =
      text.substr(0, std::ranges::find_if_not(text, is_identifier_character) - text.begin());
  text.remove_prefix(word.size());
  return word;
}

/// One part more than there are separators, even if it is empty.
std::vector<std::string_view> split_at(std::string_view text, char separator);

/// `part` is not empty.
void replace_all(std::string& text, std::string_view part, std::string_view replacement);

/// A symbol as C++ spells it. One that is not mangled stays as it is.
std::string demangled(std::string_view symbol);

/// The encodings go by iconv's names. Nothing if `text` is not valid in its own.
std::optional<std::string> recoded(std::string_view text, const char* from, const char* to);

/// What follows the first `marker`; empty where there is none.
inline std::string_view after(std::string_view text, std::string_view marker) {
  const auto at = text.find(marker);
  return at == std::string_view::npos ? std::string_view() : text.substr(at + marker.size());
}

/// The number that `text` starts with, or 0.
template <class Number = std::uint32_t>
Number leading_number(std::string_view text) {
  const int base = consume(text, "0x") ? 16 : 10;
  Number value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value, base);
  return value;
}

/// The number that all of `text` spells, if it fits.
template <class Number, class... Base>
std::optional<Number> whole_number(std::string_view text, Base... base) {
  Number value{};
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), value, base...);
  return problem == std::errc{} && end == text.end() ? std::optional(value) : std::nullopt;
}

/// What follows the first place where `word` is a whole identifier.
inline std::optional<std::string_view> after_word(std::string_view text, std::string_view word) {
  for (auto at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    const auto rest = text.substr(at + word.size());
    if ((at == 0 || !is_identifier_character(text[at - 1])) &&
        (rest.empty() || !is_identifier_character(rest.front()))) {
      return rest;
    }
  }
  return std::nullopt;
}

} // namespace gpubridge
