#include "actors/transfer/file_draft.hpp"

#include <cstdio>

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/files.hpp"
#include "os/system_error.hpp"

namespace gpubridge::actors {

file_draft::file_draft(std::filesystem::path target, std::uint64_t number)
    : target_(std::move(target)),
      hidden_(target_.parent_path() /
              fmt::format("{}{:016x}", os::atomic_file::draft_prefix, number)) {}

result<void> file_draft::create(std::uint64_t size_bytes, std::string_view header) {
  struct stat replaced{};
  const bool replaces = ::stat(target_.c_str(), &replaced) == 0;
  if (replaces && !S_ISREG(replaced.st_mode)) {
    return fail(errc::io, target_.string() + " is there, and is not a regular file");
  }
  file_.reset(::open(hidden_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  const auto size = static_cast<off_t>(size_bytes);
  // Not every file system can set room aside. The other nodes must be able to open the draft.
  if (!file_ || (replaces && ::fchmod(file_.get(), (replaced.st_mode & 0777U) | S_IWUSR) != 0) ||
      (::fallocate(file_.get(), 0, 0, size) != 0 &&
       (errno != EOPNOTSUPP || ::ftruncate(file_.get(), size) != 0))) {
    return failure(errno);
  }
  return write(0, std::as_bytes(std::span(header))).and_then([this] { return close(); });
}

result<void> file_draft::write(std::uint64_t offset, std::span<const std::byte> data) {
  if (!file_) {
    file_.reset(::open(hidden_.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  }
  if (!file_ && errno == ENOENT) {
    return fail(errc::io, fmt::format("cannot write {}: this node does not see the draft that "
                                      "another began; all must share the folder",
                                      target_.string()));
  }
  return file_ && os::write_at(file_.get(), offset, data) ? result<void>() : failure(errno);
}

result<void> file_draft::close() {
  if (::fdatasync(file_.get()) != 0) {
    return failure(errno);
  }
  file_.reset();
  return {};
}

result<void> file_draft::commit() const {
  const os::unique_fd folder(
      ::open(target_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!folder || std::rename(hidden_.c_str(), target_.c_str()) != 0 || ::fsync(folder.get()) != 0) {
    return failure(errno);
  }
  return {};
}

void file_draft::remove() {
  file_.reset();
  ::unlink(hidden_.c_str());
}

tl::unexpected<error> file_draft::failure(int number) const {
  return os::system_failure("cannot write " + target_.string(), number);
}

} // namespace gpubridge::actors
