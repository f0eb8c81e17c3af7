#include "gpu/opencl/compiler/build_log.hpp"

#include <algorithm>
#include <optional>

#include "os/text.hpp"

namespace gpubridge::gpu::opencl {
namespace {

constexpr std::size_t max_diagnostics = 200;
constexpr std::size_t max_line_bytes = 2000;

std::optional<severity> take_level(std::string_view& text) {
  if (consume(text, "error: ") || consume(text, "fatal error: ")) {
    return severity::error;
  }
  if (consume(text, "warning: ")) {
    return severity::warning;
  }
  return consume(text, "note: ") ? std::optional(severity::note) : std::nullopt;
}

bool skip_number(std::string_view& text) {
  const std::size_t digits = std::ranges::find_if_not(text, is_digit) - text.begin();
  text.remove_prefix(digits);
  return digits > 0;
}

/// Takes "FILE:LINE:COLUMN: ". Within a macro, " <Spelling=…>" comes before the last colon.
void take_place(std::string_view& text, diagnostic& message) {
  for (auto at = text.find(':'); at != std::string_view::npos; at = text.find(':', at + 1)) {
    auto rest = text.substr(at + 1);
    if (skip_number(rest) && consume(rest, ":") && skip_number(rest)) {
      message.file = text.substr(0, at);
      message.line = leading_number(text.substr(at + 1));
      text = after(rest, rest.starts_with(" <") ? ">: " : ": ");
      return;
    }
  }
}

std::optional<diagnostic> read_line(std::string_view line) {
  diagnostic message;
  auto level = take_level(line);
  take_place(line, message);
  level = level ? level : take_level(line);
  if (!level) {
    return std::nullopt;
  }
  message.level = *level;
  message.message = trimmed(line);
  return message;
}

} // namespace

std::vector<diagnostic> read_build_log(std::string_view log) {
  std::vector<diagnostic> found;
  while (!log.empty()) {
    auto message = read_line(take_until(log, '\n').substr(0, max_line_bytes));
    // Warnings must not crowd out the error.
    if (message && found.size() < (message->level == severity::error ? 2 : 1) * max_diagnostics &&
        std::ranges::count(found, *message) == 0) {
      found.push_back(std::move(*message));
    }
  }
  return found;
}

} // namespace gpubridge::gpu::opencl
