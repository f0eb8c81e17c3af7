#include "os/files.hpp"

#include <algorithm>
#include <charconv>
#include <vector>

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include "os/child_process.hpp"
#include "os/ids.hpp"
#include "os/system_error.hpp"

namespace gpubridge::os {

namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;

constexpr std::size_t chunk_bytes = 64 * 1024;
constexpr milliseconds wait_for_writer = std::chrono::seconds(2);
constexpr int max_link_depth = 40;

/// Only a read tells a slow writer from none, and `tee` is a read that takes nothing.
bool lacks_writer(int fifo, milliseconds patience) {
  if (wait_readable({fifo}, patience)) {
    return false;
  }
  const auto sink = make_pipe();
  return sink && ::tee(fifo, sink->write.get(), 1, SPLICE_F_NONBLOCK) == 0;
}

/// The number of the descriptor that a path such as /dev/fd/1 stands for.
std::optional<int> own_descriptor(const fs::path& path) {
  std::error_code absent;
  if (!fs::equivalent(path.parent_path(), "/proc/self/fd", absent)) {
    return std::nullopt;
  }
  const auto name = path.filename().string();
  int number = -1;
  std::from_chars(name.data(), name.data() + name.size(), number);
  return number;
}

/// Unlike `canonical`, accepts a link to a file that is yet to be made.
fs::path follow_links(const fs::path& start) {
  std::error_code not_a_link;
  auto path = fs::absolute(start, not_a_link);
  for (int depth = 0; depth < max_link_depth && !own_descriptor(path); ++depth) {
    const auto next = fs::read_symlink(path, not_a_link);
    if (not_a_link) {
      break;
    }
    path = path.parent_path() / next;
  }
  return path;
}

/// Fails at once on a FIFO that nobody reads, where a plain open would wait for ever.
unique_fd open_stream(const fs::path& path) {
  if (const auto own = own_descriptor(path)) {
    return unique_fd(::fcntl(*own, F_DUPFD_CLOEXEC, 0));
  }
  unique_fd stream(::open(path.c_str(), O_WRONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (stream) {
    ::fcntl(stream.get(), F_SETFL, 0);
  }
  return stream;
}

fs::path fresh_draft_name(const fs::path& folder) {
  return folder / (std::string(atomic_file::draft_prefix) + std::to_string(random_number()));
}

bool link_descriptor(int fd, const fs::path& name) {
  const auto unnamed = "/proc/self/fd/" + std::to_string(fd);
  return ::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

} // namespace

std::optional<int> wait_readable(std::initializer_list<int> descriptors, milliseconds patience) {
  std::vector<pollfd> watched;
  for (const int descriptor : descriptors) {
    watched.push_back({.fd = descriptor, .events = POLLIN, .revents = 0});
  }
  const auto start = std::chrono::steady_clock::now();
  auto left = patience;
  do {
    const auto slice = std::min<milliseconds>(left, std::chrono::hours(1));
    if (::poll(watched.data(), watched.size(), static_cast<int>(slice.count())) > 0) {
      return std::ranges::find_if(watched, [](const pollfd& one) { return one.revents != 0; })->fd;
    }
    left = patience - std::chrono::floor<milliseconds>(std::chrono::steady_clock::now() - start);
  } while (left > milliseconds::zero());
  return std::nullopt;
}

bool write_at(int file, std::uint64_t offset, std::span<const std::byte> data) {
  while (!data.empty()) {
    errno = ENOSPC; // For a write that takes nothing.
    const auto count =
        TEMP_FAILURE_RETRY(::pwrite(file, data.data(), data.size(), static_cast<off_t>(offset)));
    if (count <= 0) {
      return false;
    }
    data = data.subspan(count);
    offset += count;
  }
  return true;
}

bool write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const auto count = ::write(descriptor, text.data(), text.size());
    if (count >= 0) {
      text.remove_prefix(count);
    } else if (errno == EAGAIN) {

      pollfd watched{.fd = descriptor, .events = POLLOUT, .revents = 0};
      ::poll(&watched, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

result<std::string> read_to_end(int fd, const std::string& name, std::uint64_t max_bytes,
                                milliseconds patience) {
  std::string content;
  struct stat status{};
  if (::fstat(fd, &status) == 0) {
    content.reserve(std::min<std::uint64_t>(status.st_size, max_bytes));
  }
  std::vector<char> chunk(chunk_bytes);
  while (content.size() <= max_bytes) {
    if (!wait_readable({fd}, patience)) {
      return fail(errc::timed_out, "cannot read " + name + ": nothing came for " +
                                       std::to_string(patience.count()) + " ms");
    }
    const auto count = ::read(fd, chunk.data(), chunk.size());
    if (count == 0) {
      return content;
    }
    if (count > 0) {
      content.append(chunk.data(), count);
    } else if (errno != EINTR && errno != EAGAIN) {
      return system_failure("cannot read " + name);
    }
  }
  return fail(errc::limit_exceeded,
              name + " is larger than the limit of " + std::to_string(max_bytes) + " bytes");
}

result<std::string> read_file(const fs::path& path, std::uint64_t max_bytes,
                              milliseconds patience) {
  const unique_fd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) {
    return system_failure("cannot read " + path.string());
  }
  if (S_ISFIFO(status.st_mode) && lacks_writer(file.get(), std::min(patience, wait_for_writer))) {
    return fail(errc::timed_out, "cannot read " + path.string() + ": the pipe has no writer");
  }
  return read_to_end(file.get(), path.string(), max_bytes, patience);
}

void atomic_file::remove_draft::operator()(const fs::path* draft) const {
  ::unlink(draft->c_str());
  delete draft;
}

result<atomic_file> atomic_file::create(const fs::path& path, readers allowed) {
  atomic_file file;
  file.shown_name_ = path.string();
  file.target_ = follow_links(path);
  struct stat status{};
  const bool exists = ::stat(file.target_.c_str(), &status) == 0;
  if (!exists && (errno != ENOENT || path.empty())) {
    return file.give_up();
  }
  if (exists && (!S_ISREG(status.st_mode) || own_descriptor(file.target_))) {
    std::error_code no_folder;
    const auto folder = fs::temp_directory_path(no_folder);
    file.stream_ = open_stream(file.target_);
    if (!file.stream_ || !file.open_draft(no_folder ? "/tmp" : folder, readers::owner)) {
      return file.give_up();
    }
    return file;
  }
  // A rename would replace even a file that its owner has protected.
  if ((exists && ::access(file.target_.c_str(), W_OK) != 0 && errno != ENOENT) ||
      !file.open_draft(file.target_.parent_path(), allowed)) {
    return file.give_up();
  }
  if (exists && allowed == readers::usual) {
    ::fchmod(file.draft_.get(), status.st_mode & ACCESSPERMS);
  }
  return file;
}

bool atomic_file::open_draft(const fs::path& folder, readers allowed) {
  const mode_t mode = allowed == readers::owner ? S_IRUSR | S_IWUSR : DEFFILEMODE;
  // An unnamed file gets its name through /proc.
  if (::access("/proc/self/fd", X_OK) == 0) {
    draft_.reset(::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
  }
  if (!draft_) {
    const auto name = fresh_draft_name(folder);
    draft_.reset(::open(name.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode));
    if (draft_) {
      draft_name_.reset(new fs::path(name));
    }
  }
  return static_cast<bool>(draft_);
}

result<void> atomic_file::append(std::span<const std::byte> data) {
  if (ended_) {
    return fail(*ended_);
  }
  if (!write_at(draft_.get(), size_, data)) {
    return give_up();
  }
  size_ += data.size();
  return {};
}

result<void> atomic_file::commit(durability wanted) {
  if (ended_) {
    return fail(*ended_);
  }
  const bool done =
      stream_ ? copy_to_stream()
              : (wanted == durability::unsynced || ::fdatasync(draft_.get()) == 0) && publish();
  if (!done) {
    return give_up();
  }
  ended_ = fail(errc::invalid_argument, shown_name_ + " is already committed").value();
  stream_.reset();
  draft_.reset();
  draft_name_.reset();
  return {};
}

bool atomic_file::publish() {
  if (!draft_name_) {
    if (link_descriptor(draft_.get(), target_)) {
      return true;
    }
    // Only a rename replaces a file, and it needs a name to start from.
    const auto name = fresh_draft_name(target_.parent_path());
    if (!link_descriptor(draft_.get(), name)) {
      return false;
    }
    draft_name_.reset(new fs::path(name));
  }
  return ::rename(draft_name_->c_str(), target_.c_str()) == 0;
}

bool atomic_file::copy_to_stream() const {
  std::vector<char> chunk(chunk_bytes);
  for (std::uint64_t sent = 0; sent < size_;) {
    auto count = ::pread(draft_.get(), chunk.data(), chunk.size(), static_cast<off_t>(sent));
    if (count > 0) {
      count = TEMP_FAILURE_RETRY(::write(stream_.get(), chunk.data(), count));
    }
    if (count <= 0) {
      return false;
    }
    sent += count;
  }
  return true;
}

tl::unexpected<error> atomic_file::give_up() {
  const int number = errno;
  ended_ = system_failure("cannot write " + shown_name_, number).value();
  draft_.reset();
  draft_name_.reset();
  return fail(*ended_);
}

result<void> write_file(const fs::path& path, std::span<const std::byte> data, durability wanted) {
  auto file = atomic_file::create(path);
  if (!file) {
    return fail(file.error());
  }
  return file->append(data).and_then([&] { return file->commit(wanted); });
}

} // namespace gpubridge::os
