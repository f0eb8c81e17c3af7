#include "actors/swarms/member_names.hpp"

#include <algorithm>
#include <cctype>
#include <span>

#include "messages/cpp_tokens.hpp"

namespace gpubridge::actors::swarms {

namespace {

using token_list = std::span<const std::string_view>;

/// Bounds the work for structs that name each other.
constexpr unsigned max_structs = 256;

bool is_word(std::string_view token) {
  return std::isalpha(static_cast<unsigned char>(token.front())) != 0 || token.front() == '_';
}

bool is_one_of(std::string_view token, std::string_view signs) {
  return token.size() == 1 && signs.find(token) != std::string_view::npos;
}

bool has(token_list tokens, std::string_view word) {
  return std::ranges::find(tokens, word) != tokens.end();
}

/// Of the first token, or of all up to its partner if it is a bracket.
std::size_t length_of_group(token_list tokens) {
  std::size_t length = 0;
  int depth = 0;
  do {
    depth += is_one_of(tokens[length], "([{") ? 1 : 0;
    depth -= is_one_of(tokens[length], ")]}") ? 1 : 0;
  } while (++length < tokens.size() && depth > 0);
  return length;
}

class member_reader {
public:
  explicit member_reader(token_list all) : all_(all) {}

  std::string names_in(std::string_view name) {
    const auto body = body_of(name);
    return !body.empty() && ++structs_ <= max_structs ? names_in(body) : "";
  }

private:
  /// With its braces.
  token_list body_of(std::string_view name) const {
    for (std::size_t at = 0; at < all_.size(); ++at) {
      if (all_[at] != "struct" && all_[at] != "class") {
        continue;
      }
      auto rest = all_.subspan(at + 1);
      std::string_view tag;
      for (; !rest.empty() && (is_word(rest[0]) || is_one_of(rest[0], "(["));
           rest = rest.subspan(length_of_group(rest))) {
        tag = is_word(rest[0]) && rest[0] != "final" ? rest[0] : tag;
      }
      if (!rest.empty() && rest[0] == "{") {
        const auto length = length_of_group(rest);
        const bool is_typedef = at != 0 && all_[at - 1] == "typedef" && length < rest.size();
        if (tag == name || (is_typedef && rest[length] == name)) {
          return rest.first(length);
        }
      }
    }
    return {};
  }

  std::string names_in(token_list body) {
    std::string names;
    for (auto rest = body.subspan(1); rest.size() > 1;) {
      std::size_t length = 0;
      bool is_function = false;
      bool is_initialised = false;
      for (bool has_ended = false; !has_ended && length < rest.size();) {
        const auto token = rest[length];
        is_initialised |= token == "=";
        is_function |= token == "operator" ||
                       (token == "(" && !is_initialised && length != 0 &&
                        rest[length - 1] != "alignas" && rest[length - 1] != "__align__");
        has_ended = token == ";" || (token == "{" && is_function);
        length += length_of_group(rest.subspan(length));
      }
      if (const auto declaration = rest.first(length);
          !is_function && !has(declaration, "static") && !has(declaration, "using") &&
          !has(declaration, "typedef")) {
        names += names_declared(declaration);
      }
      rest = rest.subspan(length);
    }
    return names.empty() ? names : names.substr(1);
  }

  /// Each after a space.
  std::string names_declared(token_list rest) {
    std::string names;
    std::string inner;
    bool is_in_initialiser = false;
    for (token_list before; rest.size() > 1;
         before = rest.first(length_of_group(rest)), rest = rest.subspan(before.size())) {
      is_in_initialiser = rest[0] == "=" || (is_in_initialiser && rest[0] != ",");
      const bool follows_type = !before.empty() && before[0] != "struct" && before[0] != "enum" &&
                                before[0] != "class" && before[0] != "union";
      if (is_in_initialiser) {
        continue;
      }
      if (rest[0] == "{" && names.empty() && ++structs_ <= max_structs) {
        inner = names_in(rest.first(length_of_group(rest)));
      } else if (is_word(rest[0]) && follows_type && is_one_of(rest[1], ";,=[{")) {
        names += " " + std::string(rest[0]) + (inner.empty() ? "" : "{" + inner + "}");
      } else if (is_word(rest[0]) && inner.empty()) {
        inner = names_in(rest[0]);
      }
    }
    return names;
  }

  token_list all_;
  unsigned structs_ = 0;
};

void add_tokens(std::vector<std::string_view>& tokens, std::string_view text) {
  while (!text.empty()) {
    if (text.starts_with('#')) {
      text.remove_prefix(messages::rest_of_line(text).size());
    } else if (const auto token = messages::take_token(text).text;
               std::isspace(static_cast<unsigned char>(token.front())) == 0 &&
               !token.starts_with("//") && !token.starts_with("/*")) {
      tokens.push_back(token);
    }
  }
}

} // namespace

std::vector<std::string_view> tokens_of(const source& code) {
  std::vector<std::string_view> tokens;
  add_tokens(tokens, code.text);
  for (const auto& each : code.options.headers) {
    add_tokens(tokens, each.text);
  }
  return tokens;
}

std::string member_names(const std::vector<std::string_view>& tokens, std::string_view name) {
  return member_reader(tokens).names_in(name);
}

std::string_view parameter_type(const std::vector<std::string_view>& tokens,
                                std::string_view name) {
  for (auto at = tokens.begin(); tokens.end() - at > 3; ++at) {
    if (*at == name && at[1] == "(") {
      auto type = at + 2;
      while (tokens.end() - type > 1 && (*type == "const" || *type == ":" || type[1] == ":")) {
        ++type;
      }
      return *type;
    }
  }
  return {};
}

} // namespace gpubridge::actors::swarms
