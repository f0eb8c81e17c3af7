#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// The library's own log, on stderr, one line a record. A stderr that blocks holds up no caller:
/// its lines wait, or are dropped and counted. Safe to use from any thread.
namespace gpubridge::os {

enum class log_level : std::uint8_t { debug, info, warn, error, off };
enum class log_format : std::uint8_t { text, json };

struct alignas(2) log_settings {
  log_level level = log_level::warn;
  log_format format = log_format::text;
};

std::optional<log_level> parse_log_level(std::string_view name);
std::optional<log_format> parse_log_format(std::string_view name);

/// At first, what GPUBRIDGE_LOG_LEVEL and GPUBRIDGE_LOG_FORMAT say.
log_settings current_log_settings();
void configure_log(log_settings settings);

void log_debug(std::string_view message);
void log_info(std::string_view message);
void log_warning(std::string_view message);
void log_error(std::string_view message);
/// For a failure that a client is told of. It has the level info, and is kept like a warning.
void log_failed_work(std::string_view message);

/// Waits for the lines that stderr has not taken, unless it takes none for `patience`. `exit` does
/// this by itself, but `_Exit` does not.
void flush_log(std::chrono::milliseconds patience);

struct kept_record {
  std::chrono::system_clock::time_point time;
  /// "failure", "warning" or "error".
  std::string kind;
  std::string message;
};

/// What has gone wrong in this process, whatever the level.
struct log_memory {
  std::uint64_t warnings = 0;
  std::uint64_t errors = 0;
  /// The last few of each kind, cut short, the oldest first.
  std::vector<kept_record> recent;
  /// Those that stderr had no room for.
  std::uint64_t dropped_lines = 0;
};

log_memory remembered_log();

/// Valid UTF-8 that can neither end a line nor steer a terminal: such bytes become `\xNN`.
std::string printable(std::string_view text);

} // namespace gpubridge::os
