#include "os/temporary_folder.hpp"

#include <cstdlib>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "os/sha256.hpp"
#include "os/system_error.hpp"

namespace gpubridge::os {

namespace {

namespace fs = std::filesystem;

/// Empty unless the folder is this user's, and nobody else has locked it.
unique_fd try_lock(const fs::path& folder) {
  unique_fd opened(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat found{};
  if (::fstat(opened.get(), &found) != 0 || found.st_uid != ::geteuid() ||
      ::flock(opened.get(), LOCK_EX | LOCK_NB) != 0) {
    opened.reset();
  }
  return opened;
}

/// A folder is filled only once it is locked, so an empty one may be new.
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

result<temporary_folder> temporary_folder::make(std::string_view purpose) {
  std::error_code unusable;
  const auto chosen = fs::canonical(fs::temp_directory_path(unusable), unusable);
  const fs::path parent = unusable ? "/tmp" : chosen;
  // Locks on folders hold within one machine, so the name says which.
  const auto host = host_name();
  const auto prefix =
      fmt::format("gpubridge-{}-{:.8}-", purpose, sha256_hex(std::as_bytes(std::span(host))));
  remove_abandoned(parent, prefix);
  auto name = (parent / (prefix + "XXXXXX")).string();
  if (::mkdtemp(name.data()) == nullptr) {
    return system_failure("cannot make the temporary folder " + name);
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

} // namespace gpubridge::os
