#include "gpu/compiler/toolchain/compiler_log.hpp"

#include <array>
#include <optional>

#include <fmt/core.h>

#include "messages/linked_files.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

constexpr std::size_t max_diagnostics = 200;
constexpr std::size_t max_line_bytes = 2000;
constexpr std::size_t max_complaint_bytes = 32 * 1024;

/// Reads "error: message", "warning #177-D: message" or "fatal   : message".
std::optional<diagnostic> read_verdict(std::string_view text) {
  static constexpr auto levels = std::to_array<std::pair<std::string_view, severity>>({
      {"error", severity::error},
      {"catastrophic error", severity::error},
      {"internal error", severity::error},
      {"fatal", severity::error},
      {"warning", severity::warning},
      {"remark", severity::note},
      {"note", severity::note},
  });
  const auto label = take_until(text, ':');
  const auto word = trimmed(label.substr(0, label.find('#')));
  for (const auto& [name, level] : levels) {
    if (word == name) {
      return diagnostic{level, {}, 0, std::string(trimmed(text))};
    }
  }
  return std::nullopt;
}

std::optional<diagnostic> placed(std::optional<diagnostic> message, std::string_view file,
                                 std::uint32_t line) {
  if (message) {
    message->file = file;
    message->line = line;
  }
  return message;
}

std::optional<diagnostic> read_diagnostic(std::string_view line) {
  if (auto rest = line; consume(rest, "ptxas application ptx input, line ")) {
    return placed(read_verdict(after(rest, "; ")), assembler_input, leading_number(rest));
  }
  for (auto end = line.find("): "); end != std::string_view::npos;
       end = line.find("): ", end + 1)) {
    const auto start = line.rfind('(', end);
    if (start != std::string_view::npos && is_digit(line[start + 1])) {
      if (auto message = read_verdict(line.substr(end + 3))) {
        return placed(message, line.substr(0, start), leading_number(line.substr(start + 1)));
      }
    }
  }
  for (const std::string_view tool : {"ptxas ", "nvrtc: ", "At end of source: "}) {
    consume(line, tool);
  }
  return read_verdict(line);
}

bool is_report(std::string_view line) {
  return line.starts_with("ptxas info") || line.starts_with("info    :") ||
         (line.ends_with(" bytes spill loads") && contains(line, " bytes stack frame, "));
}

} // namespace

compiler_log read_log(std::string_view text) {
  compiler_log log;
  std::string file;
  while (!text.empty()) {
    auto line = take_until(text, '\n');
    if (is_report(line)) {
      // Without its timings, the same compile gives the same report.
      log.resource_report += contains(line, ": Compile time = ") ? "" : std::string(line) + '\n';
      continue;
    }
    line = line.substr(0, max_line_bytes);
    if (trimmed(line).empty() || line.starts_with("Remark: ")) {
      continue;
    }
    if (log.complaints.size() < max_complaint_bytes) {
      log.complaints.append(log.complaints.empty() ? "" : "\n").append(line);
    }
    const bool indented = line.starts_with(' ');
    auto message = indented ? messages::read_instantiation(line, file) : read_diagnostic(line);
    if (message && !indented) {
      file = message->file;
    }
    // Warnings must not crowd out the error.
    if (message && log.diagnostics.size() < (message->level == severity::error ? 2 * max_diagnostics
                                                                               : max_diagnostics)) {
      log.diagnostics.push_back(std::move(*message));
    }
  }
  return log;
}

std::string to_string(const diagnostic& message) {
  static constexpr std::array labels{"note", "warning", "error"};
  return fmt::format("{}{}: {}",
                     message.line > 0 ? fmt::format("{}({}): ", message.file, message.line) : "",
                     labels.at(static_cast<std::size_t>(message.level)), message.message);
}

spills spills_of(std::string_view symbol, std::string_view resource_report) {
  auto rest = after(resource_report, fmt::format("Function properties for {}\n", symbol));
  const auto line = take_until(rest, '\n');
  return {leading_number(after(line, "stack frame, ")), leading_number(after(line, "stores, "))};
}

} // namespace gpubridge::gpu::compiler
