#include "os/log.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <locale>
#include <mutex>

#include <unistd.h>

#include <fmt/chrono.h>
#include <nlohmann/json.hpp>

#include "os/child_process.hpp"
#include "os/clock.hpp"
#include "os/fork.hpp"
#include "os/simulated_process.hpp"
#include "os/text_output.hpp"

namespace gpubridge::os {

namespace {

constexpr std::array<std::string_view, 5> level_names{"debug", "info", "warn", "error", "off"};
constexpr std::ptrdiff_t max_kept_of_a_kind = 16;
constexpr std::size_t max_kept_bytes = 1024;
constexpr std::size_t max_waiting_bytes = std::size_t{4} << 20U;
constexpr std::chrono::seconds exit_patience{10};

/// A value that is not known leaves the default, as a typo must not silence errors.
log_settings settings_from_environment() {

  return {parse_log_level(variable("GPUBRIDGE_LOG_LEVEL")).value_or(log_level::warn),
          parse_log_format(variable("GPUBRIDGE_LOG_FORMAT")).value_or(log_format::text)};
}

std::atomic<log_settings>& settings_in_force() {
  static std::atomic<log_settings> settings = settings_from_environment();
  return settings;
}

std::string timestamp() {
  using namespace std::chrono;
  const auto now = wall_time();
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(system_clock::to_time_t(now)),
                     duration_cast<milliseconds>(now.time_since_epoch()).count() % 1000);
}

std::string line_for(log_level level, std::string_view message) {
  const auto name = level_names[static_cast<std::size_t>(level)];
  if (current_log_settings().format == log_format::text) {
    const auto source = simulated != nullptr ? simulated->name() : std::to_string(::getpid());
    return fmt::format("{} gpubridge[{}] {}: {}\n", timestamp(), source, name, printable(message));
  }
  const auto quoted =
      nlohmann::json(message).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
  return fmt::format(R"({{"time":"{}","level":"{}","pid":{},"message":{}}})", timestamp(), name,
                     ::getpid(), quoted) +
         "\n";
}

std::string describe_gap(std::uint64_t lines) {
  return line_for(log_level::warn,
                  fmt::format("{} lines of the log were dropped, as stderr took none", lines));
}

struct log_state {
  text_output output{{STDERR_FILENO, nullptr, max_waiting_bytes, describe_gap}};
  std::mutex mutex;
  log_memory memory;
};

log_state& state() {
  return per_process<log_state>();
}

/// With the state's lock held.
log_memory& own_memory() {
  return simulated != nullptr ? simulated->remembered_log() : state().memory;
}

std::atomic<bool>& has_logged() {
  static constinit std::atomic<bool> flag = false;
  return flag;
}

/// Runs after the exit handlers and the destructors of static objects, which may log. It also runs
/// when a library with this code is unloaded, and a state that it made then would leak.
[[gnu::destructor]] void flush_at_exit() {
  if (has_logged()) {
    flush_log(exit_patience);
  }
}

void write(log_level level, std::string_view message) {
  if (simulated != nullptr && simulated->name().empty()) {
    return;
  }
  has_logged() = true;
  if (level >= current_log_settings().level && !state().output.write(line_for(level, message))) {
    const std::scoped_lock lock(state().mutex);
    ++state().memory.dropped_lines;
  }
}

/// Each kind has its own room, so that a client's thousand failures do not push out one error.
void keep(std::string_view kind, std::string_view message,
          std::uint64_t log_memory::* count = nullptr) {
  const std::scoped_lock lock(state().mutex);
  auto& memory = own_memory();
  if (count != nullptr) {
    ++(memory.*count);
  }
  if (std::ranges::count(memory.recent, kind, &kept_record::kind) == max_kept_of_a_kind) {
    memory.recent.erase(std::ranges::find(memory.recent, kind, &kept_record::kind));
  }
  memory.recent.push_back(
      {wall_time(), std::string(kind), std::string(message.substr(0, max_kept_bytes))});
}

/// The bytes of the character at the start, or 0 if that is a control character or not UTF-8.
std::size_t printable_length(std::string_view text) {
  static const auto& utf8 =
      std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const std::u8string start(text.begin(), text.begin() + std::min<std::size_t>(text.size(), 4));
  std::mbstate_t state{};
  const char8_t* end = nullptr;
  char32_t code = 0;
  char32_t* written = nullptr;
  utf8.in(state, start.data(), start.data() + start.size(), end, &code, &code + 1, written);
  const bool is_control =
      code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0x2028 || code == 0x2029;
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return is_control || is_surrogate ? 0 : end - start.data();
}

} // namespace

std::optional<log_level> parse_log_level(std::string_view name) {
  const auto* const found = std::ranges::find(level_names, name);
  return found != level_names.end()
             ? std::optional(static_cast<log_level>(found - level_names.begin()))
             : std::nullopt;
}

std::optional<log_format> parse_log_format(std::string_view name) {
  if (name != "text" && name != "json") {
    return std::nullopt;
  }
  return name == "json" ? log_format::json : log_format::text;
}

log_settings current_log_settings() {
  return settings_in_force();
}

void configure_log(log_settings settings) {
  settings_in_force() = settings;
}

void log_debug(std::string_view message) {
  write(log_level::debug, message);
}

void log_info(std::string_view message) {
  write(log_level::info, message);
}

void log_warning(std::string_view message) {
  keep("warning", message, &log_memory::warnings);
  write(log_level::warn, message);
}

void log_error(std::string_view message) {
  keep("error", message, &log_memory::errors);
  write(log_level::error, message);
}

void log_failed_work(std::string_view message) {
  keep("failure", message);
  write(log_level::info, message);
}

void flush_log(std::chrono::milliseconds patience) {
  state().output.flush(patience);
}

log_memory remembered_log() {
  const std::scoped_lock lock(state().mutex);
  return own_memory();
}

std::string printable(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto length = printable_length(text);
    if (length != 0) {
      shown += text.substr(0, length);
    } else {
      shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return shown;
}

} // namespace gpubridge::os
