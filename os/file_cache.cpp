// An entry is the file ID.KIND-VERSION.gbcache, and its modification time is its last use.
//
// Listing a full folder takes longer than a small compile, so a store lists it only when the
// ledger says that it is full. The ledger is a file that grows by one byte for each block stored:
// appending is atomic, so it needs no lock that a stopped process could hold. It may count too
// much, which only brings the next listing forward, and each listing sets it right.

#include "os/file_cache.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include <fcntl.h>
#include <sys/stat.h>

#include "os/child_process.hpp"
#include "os/files.hpp"
#include "os/log.hpp"
#include "os/sha256.hpp"
#include "os/system_error.hpp"

namespace gpubridge::os {

namespace {

namespace fs = std::filesystem;
using clock = std::chrono::system_clock;

constexpr std::uint64_t block_bytes = 4096;
constexpr std::string_view entry_suffix = ".gbcache";
constexpr std::string_view ledger_suffix = ".gbledger";
constexpr auto abandoned_after = std::chrono::hours(1);

std::uint64_t blocks_for(std::uint64_t size_bytes) {
  return (size_bytes + block_bytes - 1) / block_bytes;
}

struct own_file {
  std::string name;
  std::uint64_t size_bytes = 0;
  clock::time_point used_at;

  std::string id() const { return name.substr(0, sha256_hex_digits); }
  bool is_draft() const { return name.starts_with(atomic_file::draft_prefix); }
  bool is_entry() const { return name.ends_with(entry_suffix) && is_sha256_hex(id()); }
  bool is_abandoned() const { return is_draft() && clock::now() - used_at > abandoned_after; }

  bool is_entry_of(std::string_view kind) const {
    return is_entry() && name.substr(sha256_hex_digits).starts_with("." + std::string(kind) + "-");
  }
};

/// Entries and drafts, the most recently used first.
result<std::vector<own_file>> own_files(const fs::path& folder) {
  std::vector<own_file> files;
  std::error_code failure;
  for (fs::directory_iterator next(folder, failure); next != end(next); next.increment(failure)) {
    own_file file{.name = next->path().filename(), .used_at = {}};
    struct stat status{};
    if ((file.is_entry() || file.is_draft()) && ::lstat(next->path().c_str(), &status) == 0 &&
        S_ISREG(status.st_mode)) {
      file.size_bytes = status.st_size;
      file.used_at = clock::from_time_t(status.st_mtim.tv_sec) +
                     std::chrono::nanoseconds(status.st_mtim.tv_nsec);
      files.push_back(std::move(file));
    }
  }
  if (failure && failure != std::errc::no_such_file_or_directory) {
    return system_failure("cannot list " + folder.string(), failure.value());
  }
  std::ranges::sort(files, std::greater{}, &own_file::used_at);
  return files;
}

/// The kernel's own time stamps are too coarse to order uses that follow each other closely.
void mark_used(const fs::path& file) {
  timespec now{};
  ::clock_gettime(CLOCK_REALTIME, &now);
  const std::array times{now, now};
  ::utimensat(AT_FDCWD, file.c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
}

/// Returns the ledger's total, or nothing where it cannot be kept.
std::optional<std::uint64_t> add_to_ledger(const unique_fd& ledger, std::uint64_t blocks) {
  const std::string marks(blocks, '.');
  if (::write(ledger.get(), marks.data(), marks.size()) != std::ssize(marks)) {
    return std::nullopt;
  }
  return ::lseek(ledger.get(), 0, SEEK_END);
}

result<void> make_private_folder(const fs::path& folder) {
  if (folder.empty()) {
    return fail(errc::io, "neither GPUBRIDGE_CACHE_DIR nor HOME is set");
  }
  std::error_code failure;
  if (fs::create_directories(folder, failure)) {
    fs::permissions(folder, fs::perms::owner_all, failure);
  } else if (failure) {
    return system_failure("cannot make " + folder.string(), failure.value());
  }
  return {};
}

} // namespace

fs::path default_cache_dir() {
  if (fs::path chosen = variable("GPUBRIDGE_CACHE_DIR"); !chosen.empty()) {
    return chosen;
  }
  if (const fs::path caches = variable("XDG_CACHE_HOME"); caches.is_absolute()) {
    return caches / "gpubridge";
  }
  const fs::path home = variable("HOME");
  return home.is_absolute() ? home / ".cache" / "gpubridge" : fs::path();
}

file_cache::file_cache(fs::path folder, file_format format, std::uint64_t capacity_bytes)
    : folder_(std::move(folder)), format_(format), capacity_blocks_(capacity_bytes / block_bytes) {}

fs::path file_cache::path_of(const std::string& id) const {
  if (folder_.empty() || !is_sha256_hex(id)) {
    return {}; // Which no system call accepts.
  }
  return folder_ / (id + "." + std::string(format_.kind) + "-" + std::to_string(format_.version) +
                    std::string(entry_suffix));
}

std::optional<shared_bytes> file_cache::find(const std::string& id) const {
  auto value = peek(id);
  if (value) {
    mark_used(path_of(id));
  }
  return value;
}

std::optional<shared_bytes> file_cache::peek(const std::string& id) const {
  const auto path = path_of(id);
  auto content = read_file(path, std::numeric_limits<std::uint32_t>::max(), {});
  if (!content) {
    return std::nullopt;
  }
  const auto owner = std::make_shared<const std::string>(std::move(*content));
  const auto payload = unseal(format_, *owner);
  if (!payload || !payload->starts_with(id)) {
    log_info("dropping the damaged cache entry " + path.string());
    erase(id);
    return std::nullopt;
  }
  return shared_bytes(owner, std::as_bytes(std::span(payload->substr(id.size()))));
}

void file_cache::store(const std::string& id, std::span<const std::byte> value) const {
  if (const auto stored = publish(id, value); !stored && !warned_.test_and_set()) {
    log_warning("compiled code is not being cached on disk: " + stored.error().message);
  }
}

result<void> file_cache::publish(const std::string& id, std::span<const std::byte> value) const {
  if (!is_sha256_hex(id)) {
    return fail(errc::invalid_argument, "its id is not a SHA-256");
  }
  // With the id inside, a file that was copied to another's name does not pass for it.
  auto payload = id;
  payload.append(reinterpret_cast<const char*>(value.data()), value.size());
  const auto content = seal(format_, std::as_bytes(std::span(payload)));
  const auto blocks = blocks_for(content.size());
  if (blocks > capacity_blocks_) {
    return {};
  }
  const auto path = path_of(id);
  if (std::error_code absent; !fs::is_regular_file(fs::symlink_status(path, absent))) {
    erase(id); // A link would lead the write out of the folder.
  }
  return make_private_folder(folder_)
      .and_then(
          [&] { return write_file(path, std::as_bytes(std::span(content)), durability::unsynced); })
      .map([&] {
        mark_used(path);
        account_for(blocks);
      });
}

void file_cache::account_for(std::uint64_t blocks) const {
  const auto path = folder_ / ("." + std::string(format_.kind) + std::string(ledger_suffix));
  const unique_fd ledger(::open(path.c_str(),
                                O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
                                DEFFILEMODE));
  const auto total = add_to_ledger(ledger, blocks);
  // A ledger that was empty knows nothing of what the folder holds.
  if (total && *total > blocks && *total <= capacity_blocks_) {
    return;
  }
  // Emptied before the listing, so that what others store meanwhile is not forgotten.
  const bool emptied = ::ftruncate(ledger.get(), 0) == 0;
  if (const auto kept = evict(); emptied) {
    add_to_ledger(ledger, kept);
  }
}

/// Returns the blocks that remain.
std::uint64_t file_cache::evict() const {
  // The spare tenth lets many stores pass before the next listing.
  const auto goal = capacity_blocks_ - (capacity_blocks_ / 10);
  std::uint64_t seen = 0;
  std::uint64_t kept = 0;
  for (const auto& file : own_files(folder_).value_or(std::vector<own_file>{})) {
    if (file.is_entry_of(format_.kind)) {
      const bool newest = seen == 0;
      seen += blocks_for(file.size_bytes);
      if (seen <= (newest ? capacity_blocks_ : goal)) {
        kept = seen;
      } else {
        ::unlink((folder_ / file.name).c_str());
      }
    } else if (file.is_abandoned()) {
      ::unlink((folder_ / file.name).c_str());
    }
  }
  return kept;
}

void file_cache::erase(const std::string& id) const {
  ::unlink(path_of(id).c_str());
}

std::vector<file_cache::entry> file_cache::list() const {
  std::vector<entry> entries;
  for (const auto& file : own_files(folder_).value_or(std::vector<own_file>{})) {
    if (folder_ / file.name == path_of(file.id())) {
      entries.push_back({file.id(), file.size_bytes});
    }
  }
  return entries;
}

result<void> file_cache::clear() const {
  const auto files = own_files(folder_);
  if (!files) {
    return fail(files.error());
  }
  result<void> cleared;
  for (const auto& file : *files) {
    const auto path = folder_ / file.name;
    if ((file.is_entry() || file.is_abandoned()) && ::unlink(path.c_str()) != 0 &&
        errno != ENOENT) {
      cleared = system_failure("cannot remove " + path.string());
    }
  }
  return cleared;
}

} // namespace gpubridge::os
