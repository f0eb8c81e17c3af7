#include "client/programs/source/tokens.hpp"

#include "messages/cpp_tokens.hpp"
#include "os/text.hpp"

namespace gpubridge::client {

namespace {

constexpr auto npos = std::string_view::npos;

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
      messages::take_token(rest_);
    } else if (rest_.starts_with("//")) {
      take(messages::rest_of_line(rest_).size());
    } else {
      return;
    }
  }
}

std::size_t token_stream::token_length() const {
  const bool is_quote = rest_.starts_with('"') || rest_.starts_with('\'');
  if (auto ahead = rest_; is_quote || (!rest_.empty() && is_identifier_character(rest_.front()))) {
    const auto length = messages::take_token(ahead).text.size();
    // A quote that is never closed, as in `#error don't`, ends with its line.
    return is_quote && length == 1 ? messages::rest_of_line(rest_).size() : length;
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
