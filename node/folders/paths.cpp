#include "node/folders/paths.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <random>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "os/files.hpp"
#include "os/system_error.hpp"

namespace gpubridge::node {

namespace {

namespace fs = std::filesystem;

/// The last two are a no-break space and a byte order mark.
constexpr std::array<std::string_view, 5> stray_at_an_end{" ", "\"", "'", "\xC2\xA0",
                                                          "\xEF\xBB\xBF"};

constexpr std::string_view temporary_prefix = "gpubridge-state-";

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

/// Empty unless the folder is this user's, and nobody else has locked it.
os::unique_fd try_lock(const fs::path& folder) {
  os::unique_fd opened(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat found{};
  if (::fstat(opened.get(), &found) != 0 || found.st_uid != ::geteuid() ||
      ::flock(opened.get(), LOCK_EX | LOCK_NB) != 0) {
    opened.reset();
  }
  return opened;
}

/// A folder is filled only once it is locked, so an empty one may be new. Locks on folders hold
/// within one machine, which is why `prefix` names it.
void remove_abandoned(const fs::path& parent, const std::string& prefix) {
  std::error_code failure;
  std::error_code ignored;
  for (fs::directory_iterator next(parent, failure), end; !failure && next != end;
       next.increment(failure)) {
    const auto& folder = next->path();
    if (folder.filename().native().starts_with(prefix) && !fs::is_empty(folder, ignored) &&
        try_lock(folder)) {
      fs::remove_all(folder, ignored);
    }
  }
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
  return make_folders(folder, fs::perms::owner_all).map([&] { return folder; });
}

result<void> make_folders(const fs::path& folder, fs::perms allowed) {
  std::error_code absent;
  const auto whole = fs::absolute(folder, absent);
  if (fs::is_directory(whole, absent) || !whole.has_relative_path()) {
    return {};
  }
  return make_folders(whole.parent_path(), allowed).and_then([&]() -> result<void> {
    if (::mkdir(whole.c_str(), static_cast<mode_t>(allowed)) != 0) {
      const int number = errno;
      if (!fs::is_directory(whole, absent)) {
        return os::system_failure("cannot make the folder " + whole.string(), number);
      }
    }
    return os::sync_folder(whole.parent_path());
  });
}

result<temporary_folder> temporary_folder::make() {
  const auto chosen = folder_in("TMPDIR");
  const auto parent = chosen.empty() ? "/tmp" : chosen;
  const auto prefix = fmt::format("{}{}@", temporary_prefix, host_name());
  remove_abandoned(parent, prefix);
  auto name = (parent / (prefix + "XXXXXX")).string();
  if (::mkdtemp(name.data()) == nullptr) {
    return os::system_failure("cannot make the temporary folder " + name);
  }
  temporary_folder made(name);
  made.lock_ = try_lock(name);
  return made;
}

temporary_folder::~temporary_folder() {
  if (std::error_code ignored; !path_.empty()) {
    fs::remove_all(path_, ignored);
  }
}

std::string host_name() {
  utsname machine{};
  ::uname(&machine);
  return machine.nodename;
}

std::string random_name() {
  std::random_device entropy;
  std::uniform_int_distribution<std::uint64_t> any;
  return fmt::format("{:016x}{:016x}", any(entropy), any(entropy));
}

} // namespace gpubridge::node
