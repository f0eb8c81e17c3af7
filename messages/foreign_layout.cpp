#include "messages/foreign_layout.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include <fmt/core.h>

namespace gpubridge::messages {

namespace {

constexpr auto npos = std::string_view::npos;

/// How the names of those classes start. An atomic differs if it has fewer than four bytes.
constexpr auto foreign_classes = std::to_array<std::string_view>(
    {"tuple<", "atomic_flag", "atomic_bool", "atomic<bool", "atomic<char", "atomic<signed char",
     "atomic<unsigned char", "atomic<short", "atomic<unsigned short", "atomic<int8_t",
     "atomic<uint8_t", "atomic<int16_t", "atomic<uint16_t", "atomic<std::int8_t",
     "atomic<std::uint8_t", "atomic<std::int16_t", "atomic<std::uint16_t"});

/// Whether a name that follows `before` on its line is looked up in `std`.
bool leads_to_std(std::string_view before, bool uses_std) {
  if (before.find("//") != npos) {
    return false;
  }
  if (before.ends_with("::")) {
    return before.ends_with("std::") && !before.ends_with("cuda::std::");
  }
  const auto last = static_cast<unsigned char>(before.empty() ? ' ' : before.back());
  return uses_std && std::isalnum(last) == 0 && last != '_';
}

std::optional<diagnostic> find_in(std::string_view text, const std::string& name) {
  for (const auto start : foreign_classes) {
    auto at = text.find(start);
    const auto stem = start.substr(0, start.find('<'));
    const bool uses_std = at != npos && (text.find("using namespace std") != npos ||
                                         text.find(fmt::format("using std::{};", stem)) != npos);
    for (; at != npos; at = text.find(start, at + 1)) {
      const auto before = text.substr(0, at);
      if (leads_to_std(before.substr(before.rfind('\n') + 1), uses_std)) {
        return diagnostic{severity::warning, name,
                          static_cast<std::uint32_t>(std::ranges::count(before, '\n') + 1),
                          fmt::format("without nvcc, this std::{} has another layout than the "
                                      "host's, so the two must not share one",
                                      stem)};
      }
    }
  }
  return std::nullopt;
}

std::optional<diagnostic> find_in(const std::string& text, const std::string& name,
                                  language written_in, const std::vector<header>& headers) {
  auto found = written_in == language::cuda ? find_in(text, name) : std::nullopt;
  for (auto each = headers.begin(); !found && each != headers.end(); ++each) {
    found = find_in(each->text, each->name);
  }
  return found;
}

} // namespace

std::optional<diagnostic> foreign_layout_in(const source& code) {
  auto found = find_in(code.text, code.name, code.written_in, code.options.headers);
  for (auto file = code.linked.begin(); !found && file != code.linked.end(); ++file) {
    found = find_in(file->text, file->name, file->written_in, file->headers);
  }
  return found;
}

} // namespace gpubridge::messages
