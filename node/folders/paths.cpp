#include "node/folders/paths.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>

#include <fmt/core.h>

#include "os/disk.hpp"
#include "os/ids.hpp"

namespace gpubridge::node {

namespace {

namespace fs = std::filesystem;

/// The last two are a no-break space and a byte order mark.
constexpr std::array<std::string_view, 5> stray_at_an_end{" ", "\"", "'", "\xC2\xA0",
                                                          "\xEF\xBB\xBF"};

tl::unexpected<error> slip(std::string what) {
  return fail(errc::invalid_argument, std::move(what));
}

/// Empty unless it is absolute, as the XDG specification has it.
fs::path folder_in(const char* variable) {
  const char* const value = std::getenv(variable);
  return value != nullptr && *value == '/' ? value : "";
}

result<fs::path> expand_home(const std::string& text) {
  if (text != "~" && !text.starts_with("~/")) {
    return slip("only ~ and ~/ stand for a home folder; write the path in full");
  }
  if (std::error_code absent; fs::exists(text, absent)) {
    return slip("the working folder has a ./" + text + " too; write that, or the path in full");
  }
  const auto home = folder_in("HOME");
  if (home.empty()) {
    return slip("HOME is not set; write the path in full");
  }
  return home.string() + text.substr(1);
}

} // namespace

result<void> check_for_stray_characters(const std::string& text) {
  if (std::ranges::any_of(text, [](unsigned char each) { return each < ' ' || each == 0x7F; })) {
    return slip("it holds a line end or another control character");
  }
  if (std::ranges::any_of(stray_at_an_end, [&](std::string_view stray) {
        return text.starts_with(stray) || text.ends_with(stray);
      })) {
    return slip("it starts or ends with a space or a quote");
  }
  return {};
}

result<fs::path> path_as_meant(const std::string& text) {
  return check_for_stray_characters(text).and_then([&]() -> result<fs::path> {
    if (text.starts_with('$') || text.find("${") != std::string::npos ||
        text.find("/$") != std::string::npos) {
      if (std::error_code absent; !fs::exists(text, absent)) {
        return slip("variables are not expanded here; write the path in full");
      }
    }
    return text.starts_with('~') ? expand_home(text) : fs::path(text);
  });
}

result<fs::path> make_default_data_dir() {
  auto states = folder_in("XDG_STATE_HOME");
  if (const auto home = folder_in("HOME"); states.empty() && !home.empty()) {
    states = home / ".local" / "state";
  }
  if (states.empty()) {
    return fail(errc::invalid_argument, "neither HOME nor XDG_STATE_HOME is set");
  }
  const std::string program = program_invocation_short_name;
  const bool is_a_name = program.find_first_not_of('.') != std::string::npos;
  auto folder = states / "gpubridge" / (is_a_name ? program : "unnamed");
  return os::disk::current().make_folders(folder, fs::perms::owner_all).map([&] { return folder; });
}

std::string random_name() {
  return fmt::format("{:016x}{:016x}", os::random_number(), os::random_number());
}

} // namespace gpubridge::node
