#include "client/programs/source/nvcc_log.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <sstream>

#include <fmt/core.h>

#include "messages/linked_files.hpp"

namespace gpubridge::client {

namespace {

constexpr auto npos = std::string_view::npos;

constexpr auto verdicts = std::to_array<std::pair<std::string_view, severity>>({
    {": error", severity::error},
    {": fatal error", severity::error},
    {": catastrophic error", severity::error},
    {": warning", severity::warning},
});

/// Takes "(12)" or ":12" off the end of `place`; 0 if that is not there.
std::uint32_t take_number(std::string_view& place) {
  const auto at = place.rfind(place.ends_with(')') ? '(' : ':');
  std::uint32_t number = 0;
  if (at != npos) {
    std::from_chars(place.data() + at + 1, place.data() + place.size(), number);
  }
  place = number != 0 ? place.substr(0, at) : place;
  return number;
}

/// Reads the front end's "k.cu(3): error: message", or the preprocessor's "k.cu:3:10: error: ...".
std::optional<diagnostic> read_diagnostic(std::string_view line) {
  const auto* verdict = &*std::ranges::min_element(
      verdicts, {}, [&](const auto& each) { return line.find(each.first); });
  const auto at = line.find(verdict->first);
  const auto colon = at != npos ? line.find(": ", at + 1) : npos;
  if (colon == npos || line.starts_with(' ')) {
    return std::nullopt;
  }
  auto file = line.substr(0, at);
  const bool has_column = !file.ends_with(')');
  auto number = take_number(file);
  if (const auto row = has_column ? take_number(file) : 0; row != 0) {
    number = row;
  }
  if (number == 0) {
    return std::nullopt;
  }
  return diagnostic{verdict->second, std::string(file), number,
                    std::string(line.substr(colon + 2))};
}

bool is_excerpt(std::string_view line) {
  const auto bar = line.find_first_not_of(" 0123456789+");
  return bar != npos && bar > 0 && line[bar] == '|';
}

} // namespace

nvcc_log read_nvcc_log(const std::string& printed) {
  nvcc_log log;
  std::string file;
  std::istringstream lines(printed);
  for (std::string line; std::getline(lines, line);) {
    if (line.empty() || is_excerpt(line) || line.starts_with("Remark: ") ||
        line.find("gpubridge_main.cu") != npos) {
      continue;
    }
    log.text += (log.text.empty() ? "" : "\n") + line;
    if (auto message = read_diagnostic(line)) {
      file = message->file;
      log.diagnostics.push_back(std::move(*message));
    } else if (auto note = messages::read_instantiation(line, file)) {
      log.diagnostics.push_back(std::move(*note));
    }
  }
  return log;
}

std::string notes_for_warnings(const std::vector<diagnostic>& diagnostics) {
  std::string notes;
  for (const auto& [level, file, line, message] : diagnostics) {
    if (level == severity::warning) {
      notes += fmt::format("{}{} {}\t{}\n", messages::warning_note_start, line, file, message);
    }
  }
  return notes;
}

} // namespace gpubridge::client
