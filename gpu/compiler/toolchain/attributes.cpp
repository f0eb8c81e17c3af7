#include "gpu/compiler/toolchain/attributes.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "messages/cpp_tokens.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

constexpr auto npos = std::string_view::npos;

/// Takes the attributes that `text` starts with, as far as they are on its first line.
std::string_view take_attributes(std::string_view& text) {
  const auto whole = text;
  for (auto rest = text;; text = rest) {
    rest.remove_prefix(std::min(rest.find_first_not_of(" \t"), rest.size()));
    const auto word = take_identifier(rest);
    int depth = 0;
    bool is_open = word == "__attribute__" || word == "__align__";
    if (!is_open) {
      break;
    }
    while (is_open && !rest.empty() && !rest.starts_with('\n')) {
      const auto sign = messages::take_token(rest).text;
      depth += sign == "(" ? 1 : 0;
      is_open = sign != ")" || --depth > 0;
    }
    if (is_open) {
      break;
    }
  }
  return whole.substr(0, whole.size() - text.size());
}

} // namespace

std::string with_leading_attributes(std::string_view text) {
  if (!contains(text, "__attribute__") && !contains(text, "__align__")) {
    return std::string(text);
  }
  // The text in pieces, which are cut after each keyword that may start a class.
  std::vector<std::string> pieces(1);
  // The piece that ends with the keyword of the class being declared, and that of each open brace.
  std::size_t head = npos;
  std::vector<std::size_t> open;
  while (!text.empty()) {
    const auto token = messages::take_token(text).text;
    pieces.back() += token;
    if (token == "struct" || token == "class" || token == "union" || token == "enum") {
      head = pieces.size() - 1;
      pieces.emplace_back();
    } else if (token == "{") {
      open.push_back(std::exchange(head, npos));
    } else if (token == ";" || token == "(" || token == "=") {
      head = npos;
    } else if (token == "#" && trimmed(text.substr(0, 16)).starts_with("el")) {
      head = npos; // Each branch may have opened the same brace.
      open.clear();
    } else if (token == "}" && !open.empty()) {
      if (const auto moved = open.back() != npos ? take_attributes(text) : ""; !moved.empty()) {
        pieces[open.back()].append(" ").append(moved);
        pieces.back() += ' ';
      }
      open.pop_back();
    }
  }
  std::string made;
  for (const auto& piece : pieces) {
    made += piece;
  }
  return made;
}

bool shows_ignored_meaning(const diagnostic& warning) {
  constexpr std::array attributes{"aligned", "mode", "no_unique_address", "packed", "vector_size"};
  const std::string_view message = warning.message;
  return message == "attribute does not apply to any entity" ||
         message == "unrecognized character escape sequence" ||
         (contains(message, "attribute \"") &&
          std::ranges::any_of(attributes, [&](auto name) { return contains(message, name); }));
}

} // namespace gpubridge::gpu::compiler
