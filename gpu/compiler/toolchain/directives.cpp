#include "gpu/compiler/toolchain/directives.hpp"

#include <map>
#include <vector>

#include "gpu/compiler/toolchain/platform.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

/// What each macro is defined as.
using macro_bodies = std::multimap<std::string_view, std::string_view>;

template <class Visit>
void for_each_word(std::string_view text, Visit visit) {
  for (; !text.empty(); text.remove_prefix(text.empty() ? 0 : 1)) {
    if (const auto word = take_identifier(text); !word.empty()) {
      visit(word);
    }
  }
}

/// With the lines that backslashes join to it.
std::string_view take_line(std::string_view& text) {
  const auto whole = text;
  while (trimmed(take_until(text, '\n')).ends_with('\\')) {
  }
  return trimmed(whole.substr(0, whole.size() - text.size()));
}

void note_sought(directives& seen, std::string_view operand) {
  while (const auto rest = after_word(operand, "__has_include")) {
    operand = trimmed(*rest);
    if (!consume(operand, "(")) {
      continue;
    }
    operand = trimmed(operand);
    if (consume(operand, "\"")) {
      if (const auto name = take_until(operand, '"'); is_system_header(name)) {
        seen.sought.insert(name);
      }
    } else {
      seen.sought.insert(consume(operand, "<") ? take_until(operand, '>') : "");
    }
  }
}

/// Adds the operands of the conditionals to `conditions`.
void read(directives& seen, std::string_view text, macro_bodies& bodies,
          std::vector<std::string_view>& conditions) {
  while (!text.empty()) {
    auto line = take_line(text);
    if (!consume(line, "#")) {
      continue;
    }
    line = trimmed(line);
    const auto keyword = take_identifier(line);
    line = trimmed(line);
    if (keyword == "include" && (consume(line, "<") || consume(line, "\""))) {
      seen.included.insert(line.substr(0, line.find_first_of(">\"")));
    } else if (keyword == "define") {
      const auto name = take_identifier(line);
      seen.defined.insert(name);
      bodies.emplace(name, line);
    } else if (keyword == "undef") {
      seen.undefined.insert(take_identifier(line));
    } else if (keyword.starts_with("if") || keyword.starts_with("elif")) {
      conditions.push_back(line);
    }
  }
}

} // namespace

directives::directives(const source& code) {
  macro_bodies bodies;
  std::vector<std::string_view> conditions;
  const auto note_reserved = [this](std::string_view word) {
    if (word.starts_with('_')) {
      reserved.insert(word);
    }
  };
  const auto read_file = [&](std::string_view text) {
    read(*this, text, bodies, conditions);
    for_each_word(text, note_reserved);
  };
  read_file(code.text);
  for (const auto& each : code.options.headers) {
    read_file(each.text);
  }
  for (std::string_view define : code.options.defines) {
    const auto name = take_identifier(define);
    bodies.emplace(name, define);
    for_each_word(define, note_reserved);
  }
  while (!conditions.empty()) {
    const auto condition = conditions.back();
    conditions.pop_back();
    note_sought(*this, condition);
    for_each_word(condition, [&](std::string_view word) {
      if (tested.insert(word).second) {
        for (auto [body, end] = bodies.equal_range(word); body != end; ++body) {
          conditions.push_back(body->second);
        }
      }
    });
  }
}

} // namespace gpubridge::gpu::compiler
