#include "messages/entry_lookup.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <utility>

#include <fmt/format.h>

#include "messages/missing_definition.hpp"
#include "os/text.hpp"

namespace gpubridge::messages {

namespace {

constexpr std::size_t max_listed = 40;

/// Rewrites each word of `text`, and drops the white space.
template <class Rewrite>
std::string respell(std::string_view text, Rewrite rewrite) {
  std::string out;
  while (!text.empty()) {
    const std::size_t length =
        std::ranges::find_if_not(text, is_identifier_character) - text.begin();
    if (length > 0) {
      out += rewrite(text.substr(0, length));
    } else if (std::isspace(static_cast<unsigned char>(text.front())) == 0) {
      out += text.front();
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return out.starts_with("::") ? out.substr(2) : out;
}

std::string exact_spelling(std::string_view text) {
  return respell(text, [](std::string_view word) { return std::string(word) + ' '; });
}

/// Evens out how people and the demangler write one type: `const size_t*`, `unsigned long const*`.
std::string loose_spelling(std::string_view text) {
  static constexpr auto synonyms = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"const", ""},
      {"volatile", ""},
      {"__restrict__", ""},
      {"size_t", "unsignedlong"},
      {"int32_t", "int"},
      {"uint32_t", "unsignedint"},
      {"int64_t", "long"},
      {"uint64_t", "unsignedlong"},
      {"int16_t", "short"},
      {"uint16_t", "unsignedshort"},
      {"int8_t", "signedchar"},
      {"uint8_t", "unsignedchar"},
      {"half", "__half"},
  });
  auto spelling = respell(text, [](std::string_view word) {
    if (std::isdigit(static_cast<unsigned char>(word.front())) != 0) {
      return word.substr(0, word.find_last_not_of("uUlL") + 1);
    }
    const auto* synonym =
        std::ranges::find_if(synonyms, [&](const auto& pair) { return pair.first == word; });
    return synonym != synonyms.end() ? synonym->second : word;
  });
  replace_all(spelling, "unsignedint", "unsigned");
  return spelling;
}

/// One index for each distinct entry point that `entry` names.
std::vector<std::size_t> matches(const std::vector<kernel_info>& kernels, std::string_view entry,
                                 std::string (*spelling)(std::string_view)) {
  const auto wanted = spelling(entry);
  std::vector<std::size_t> found;
  for (std::size_t index = 0; index < kernels.size(); ++index) {
    const auto& kernel = kernels[index];
    const auto is_alias = [&](std::size_t other) { return kernels[other].symbol == kernel.symbol; };
    if ((kernel.symbol == entry || spelling(kernel.name) == wanted ||
         spelling(kernel.signature) == wanted ||
         spelling(without_parameters(kernel.signature)) == wanted) &&
        std::ranges::none_of(found, is_alias)) {
      found.push_back(index);
    }
  }
  return found;
}

template <class Item, class Label>
std::string listing(const std::vector<Item>& items, Label label) {
  std::string text;
  for (std::size_t index = 0; index < std::min(items.size(), max_listed); ++index) {
    text += fmt::format("{}{}", index == 0 ? "" : ", ", label(items[index]));
  }
  return items.size() > max_listed ? fmt::format("{} and {} more", text, items.size() - max_listed)
                                   : text;
}

template <class Item>
std::string inventory(const std::vector<Item>& items, std::string_view plural) {
  return items.empty() ? fmt::format("it has no {}", plural)
                       : fmt::format("its {} are: {}", plural,
                                     listing(items, [](const Item& item) { return item.name; }));
}

} // namespace

std::string_view without_parameters(std::string_view signature) {
  signature = signature.substr(0, signature.find_last_not_of(" \t") + 1);
  if (!signature.ends_with(')')) {
    return signature;
  }
  int depth = 0;
  for (auto at = signature.size(); at-- > 0;) {
    depth += static_cast<int>(signature[at] == ')') - static_cast<int>(signature[at] == '(');
    if (depth == 0) {
      const auto name = signature.substr(0, at);
      return name.substr(0, name.find_last_not_of(" \t") + 1);
    }
  }
  return signature;
}

bool is_template_instance(std::string_view entry) {
  return without_parameters(entry).ends_with('>');
}

result<std::size_t> locate_kernel(const compiled_code& code, std::string_view entry) {
  if (exact_spelling(entry).empty()) {
    return fail(errc::empty_entry, "the kernel's name is empty");
  }
  auto found = matches(code.kernels, entry, exact_spelling);
  if (found.empty()) {
    found = matches(code.kernels, entry, loose_spelling);
  }
  if (found.empty()) {
    // Compiled code has no trace of a template that nothing instantiated.
    const auto hint =
        is_template_instance(entry)
            ? ""
            : fmt::format(". If it is a template, add its arguments, as in '{}<float>'",
                          without_parameters(entry));
    return fail(errc::entry_not_found, fmt::format("{} has no kernel '{}'; {}{}", code.name, entry,
                                                   inventory(code.kernels, "kernels"), hint));
  }
  if (found.size() > 1) {
    const auto signature = [&](std::size_t index) { return code.kernels[index].signature; };
    return fail(errc::ambiguous_entry, fmt::format("'{}' is ambiguous in {}; name one of: {}",
                                                   entry, code.name, listing(found, signature)));
  }
  return found.front();
}

result<std::size_t> find_kernel(const compiled_code& code, std::string_view entry,
                                bool separate_build) {
  auto index = locate_kernel(code, entry);
  if (index && !code.kernels[*index].unsupported.empty()) {
    const auto& kernel = code.kernels[*index];
    if (const auto missing = std::ranges::find_if(kernel.unsupported, is_missing_definition);
        missing != kernel.unsupported.end()) {
      return fail(errc::compile_failed, fmt::format("kernel '{}' uses {}", kernel.name, *missing));
    }
    return fail(errc::unsupported,
                fmt::format("kernel '{}' cannot run on {}, because it needs: {}", kernel.name,
                            code.target.architecture, fmt::join(kernel.unsupported, ", ")));
  }
  if (const auto* state = first_used_variable(code); index && separate_build && state != nullptr) {
    return fail(errc::invalid_argument,
                fmt::format("{} would get its own copy of the variable {}; name it in "
                            "build_request::entries when compiling",
                            entry, state->name));
  }
  return index;
}

const variable_info* first_used_variable(const compiled_code& code) {
  const auto found = std::ranges::find(code.variables, true, &variable_info::is_used);
  return found == code.variables.end() ? nullptr : &*found;
}

result<std::size_t> find_variable(const compiled_code& code, std::string_view name) {
  const auto wanted = exact_spelling(name);
  const auto found = std::ranges::find_if(code.variables, [&](const variable_info& variable) {
    return variable.symbol == name || exact_spelling(variable.name) == wanted;
  });
  if (found == code.variables.end()) {
    return fail(errc::entry_not_found, fmt::format("{} has no variable '{}'; {}", code.name, name,
                                                   inventory(code.variables, "variables")));
  }
  return found - code.variables.begin();
}

} // namespace gpubridge::messages
