#include "gpu/compiler/toolchain/file_guard.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string_view>

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>

#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

/// Null until the guard is up. It is never freed, as libraries open files until the very end.
const std::vector<std::filesystem::path>* visible_paths = nullptr;

struct amendments {
  file_amender amender;
  std::mutex mutex{};
  std::map<std::string, std::string> by_path{};
};

/// Null until there are any, and never freed either.
amendments* amended_files = nullptr;

std::string* amended_text(const char* path) {
  if (amended_files == nullptr) {
    return nullptr;
  }
  const std::scoped_lock lock(amended_files->mutex);
  auto& known = amended_files->by_path;
  if (const auto found = known.find(path); found != known.end()) {
    return &found->second;
  }
  auto text = amended_files->amender(path);
  return text ? &(known[path] = std::move(*text)) : nullptr;
}

bool is_below(std::string_view path, std::string_view root) {
  if (!path.starts_with(root)) {
    return false;
  }
  path.remove_prefix(root.size());
  if (!path.empty() && !path.starts_with('/')) {
    return false;
  }
  // A path that leaves and comes back would tell whether the folders on its way exist.
  for (int depth = 0; !path.empty();) {
    path.remove_prefix(1);
    const auto part = path.substr(0, path.find('/'));
    depth += part == ".." ? -1 : static_cast<int>(!part.empty() && part != ".");
    if (depth < 0) {
      return false;
    }
    path.remove_prefix(part.size());
  }
  return true;
}

/// Sets errno where the answer is no.
bool is_visible(const char* path) {
  const auto is_listed = [](std::string_view candidate) {
    return std::ranges::any_of(
        *visible_paths, [&](const auto& root) { return is_below(candidate, root.native()); });
  };
  // Going up from a linked folder leads anywhere. Other paths are spared the cost of resolving.
  const auto stays_inside = [&] {
    std::array<char, PATH_MAX> real{};
    return !contains(path, "..") ||
           (::realpath(path, real.data()) != nullptr && is_listed(real.data()));
  };
  if (visible_paths == nullptr || (is_listed(path) && stays_inside())) {
    return true;
  }
  errno = ENOENT;
  return false;
}

} // namespace

void guard_files(std::vector<std::filesystem::path> visible) {
  for (auto index = visible.size(); index-- > 0;) {
    std::error_code absent;
    if (auto real = std::filesystem::canonical(visible[index], absent); !absent) {
      visible.push_back(std::move(real));
    }
  }
  visible_paths = new auto(std::move(visible));
}

void amend_files(file_amender amender) {
  amended_files = new amendments{std::move(amender)};
}

// The labels give these the C library's names without meeting its declarations.
std::FILE* guarded_fopen(const char* path, const char* mode) asm("fopen");
std::FILE* guarded_fopen64(const char* path, const char* mode) asm("fopen64");
int guarded_open(const char* path, int flags, ...) asm("open");
int guarded_stat(int version, const char* path, struct stat* status) asm("__xstat");

std::FILE* guarded_fopen(const char* path, const char* mode) {
  static auto* const next = reinterpret_cast<decltype(guarded_fopen)*>(::dlsym(RTLD_NEXT, "fopen"));
  if (!is_visible(path)) {
    return nullptr;
  }
  auto* text = amended_text(path);
  return text != nullptr ? ::fmemopen(text->data(), text->size(), "r") : next(path, mode);
}

std::FILE* guarded_fopen64(const char* path, const char* mode) {
  return guarded_fopen(path, mode);
}

int guarded_open(const char* path, int flags, ...) {
  std::va_list rest;
  va_start(rest, flags);
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return is_visible(path) ? ::openat(AT_FDCWD, path, flags, mode) : -1;
}

int guarded_stat(int /*version*/, const char* path, struct stat* status) {
  return is_visible(path) ? ::fstatat(AT_FDCWD, path, status, 0) : -1;
}

} // namespace gpubridge::gpu::compiler
