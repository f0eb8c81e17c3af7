#include "messages/cpp_tokens.hpp"

#include <algorithm>
#include <array>

#include "os/text.hpp"

namespace gpubridge::messages {

namespace {

constexpr auto npos = std::string_view::npos;

constexpr auto literal_prefixes =
    std::to_array<std::string_view>({"", "R", "L", "LR", "u", "uR", "U", "UR", "u8", "u8R"});

/// The literal that `text` starts with, if that has an end.
std::optional<cpp_token> literal_in(std::string_view text, std::string_view prefix) {
  const auto start = prefix.size() + 1;
  const bool has_encoding = !prefix.empty() && prefix != "R";
  if (prefix.ends_with('R')) {
    constexpr std::size_t max_delimiter_bytes = 16;
    const auto open = text.substr(0, start + max_delimiter_bytes + 1).find('(');
    if (open == npos) {
      return std::nullopt;
    }
    const auto delimiter = text.substr(start, open - start);
    const auto end = std::min(text.find(')' + std::string(delimiter) + '"', open), text.size());
    return cpp_token{text.substr(0, end + delimiter.size() + 2),
                     text.substr(open + 1, end - open - 1), has_encoding, delimiter};
  }
  for (auto at = start; at < text.size() && text[at] != '\n'; ++at) {
    if (text[at] == text[prefix.size()]) {
      return cpp_token{text.substr(0, at + 1), text.substr(start, at - start), has_encoding};
    }
    at += text[at] == '\\' ? 1 : 0;
  }
  return std::nullopt;
}

cpp_token first_token(std::string_view text) {
  const auto through = [&](std::string_view end) {
    return text.substr(0, std::min(text.find(end, 2), text.size()) + end.size());
  };
  if (text.starts_with("/*")) {
    return {through("*/")};
  }
  if (text.starts_with("//")) {
    return {text.substr(0, rest_of_line(text).size() + 1)};
  }
  auto rest = text;
  if (consume(rest, "#")) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t"), rest.size()));
    const auto keyword = take_identifier(rest);
    return {keyword == "include" || keyword == "line" ? through("\n") : text.substr(0, 1)};
  }
  const auto word = take_identifier(rest);
  if (is_digit(text.front())) { // Apostrophes may group its digits.
    while (consume(rest, "'") && !take_identifier(rest).empty()) {
    }
    return {text.substr(0, text.size() - rest.size())};
  }
  const bool is_quoted = rest.starts_with('"') || rest.starts_with('\'');
  const auto literal = is_quoted && std::ranges::count(literal_prefixes, word) != 0
                           ? literal_in(text, word)
                           : std::nullopt;
  return literal.value_or(cpp_token{word.empty() ? text.substr(0, 1) : word});
}

} // namespace

std::string_view rest_of_line(std::string_view text) {
  auto end = text.find('\n');
  while (end != npos && text.substr(0, end).ends_with('\\')) {
    end = text.find('\n', end + 1);
  }
  return text.substr(0, end);
}

cpp_token take_token(std::string_view& text) {
  const auto token = first_token(text);
  text.remove_prefix(token.text.size());
  return token;
}

} // namespace gpubridge::messages
