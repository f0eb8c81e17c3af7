#include "client/programs/source/tokens.hpp"

#include <algorithm>
#include <string>

namespace gpubridge::client {

namespace {

constexpr auto npos = std::string_view::npos;

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

bool is_word_part(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

std::size_t length_through(std::string_view text, std::string_view closer, std::size_t from) {
  const auto at = text.find(closer, from);
  return at == npos ? text.size() : at + closer.size();
}

std::size_t line_comment_length(std::string_view text) {
  auto end = text.find('\n');
  while (end != npos && text[end - 1] == '\\') {
    end = text.find('\n', end + 1);
  }
  return std::min(end, text.size());
}

/// A quote that is never closed, as in `#error don't`, ends with its line.
std::size_t literal_length(std::string_view text) {
  std::size_t at = 1;
  while (at < text.size() && text[at] != '\n') {
    if (text[at] == text.front()) {
      return at + 1;
    }
    at += text[at] == '\\' ? 2 : 1;
  }
  return at;
}

std::size_t word_length(std::string_view text) {
  const bool number = is_digit(text.front());
  const auto length = static_cast<std::size_t>(
      std::ranges::find_if_not(text,
                               [&](char c) { return is_word_part(c) || (number && c == '\''); }) -
      text.begin());
  const auto word = text.substr(0, length);
  const bool raw = word == "R" || word == "LR" || word == "uR" || word == "UR" || word == "u8R";
  if (!raw || !text.substr(length).starts_with('"')) {
    return length;
  }
  const auto delimiter = text.substr(length + 1, text.find('(', length) - length - 1);
  return length_through(text, ")" + std::string(delimiter) + "\"", length + 1 + delimiter.size());
}

} // namespace

std::string_view token_stream::next() {
  skip_blanks();
  return take(token_length());
}

std::string_view token_stream::next_header_name() {
  skip_blanks();
  const auto end = rest_.find_first_of(rest_.starts_with('<') ? ">\n" : "\"\n", 1);
  return end != npos && is_header_name(rest_.substr(0, end + 1)) ? take(end + 1) : next();
}

void token_stream::skip_blanks() {
  while (!rest_.empty()) {
    if (std::string_view(" \t\f\v").find(rest_.front()) != npos) {
      take(1);
    } else if (rest_.starts_with("\\\n")) {
      take(2);
    } else if (rest_.starts_with("/*")) {
      take(length_through(rest_, "*/", 2));
    } else if (rest_.starts_with("//")) {
      take(line_comment_length(rest_));
    } else {
      return;
    }
  }
}

std::size_t token_stream::token_length() const {
  if (rest_.starts_with('"') || rest_.starts_with('\'')) {
    return literal_length(rest_);
  }
  if (!rest_.empty() && is_word_part(rest_.front())) {
    return word_length(rest_);
  }
  if (rest_.starts_with("<<")) {
    const auto third = rest_.find_first_not_of(' ', 2);
    return third != npos && rest_[third] == '<' ? third + 1 : 1;
  }
  return 1;
}

std::string_view token_stream::take(std::size_t length) {
  const auto taken = rest_.substr(0, length);
  rest_.remove_prefix(taken.size());
  return taken;
}

bool opens_launch(std::string_view token) {
  return token.starts_with("<<");
}

bool is_header_name(std::string_view token) {
  return token.size() > 2 && ((token.front() == '"' && token.back() == '"') ||
                              (token.front() == '<' && token.back() == '>'));
}

} // namespace gpubridge::client
