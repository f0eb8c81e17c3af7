#include "client/grains/admin/backup_folder.hpp"

#include <cstdio>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fmt/core.h>

#include "messages/codec.hpp"
#include "os/files.hpp"
#include "os/sealed.hpp"
#include "os/sha256.hpp"
#include "os/system_error.hpp"

namespace gpubridge::client {

namespace {

namespace fs = std::filesystem;

constexpr os::file_format manifest_format{"backup", 1};
constexpr os::file_format grains_format{"grains", 1};
constexpr os::file_format part_format{"part", 1};
constexpr std::size_t grain_file_bytes = 4 << 20;
constexpr std::uint64_t max_file_bytes = std::uint64_t{1} << 31U;
const char* const manifest_name = "manifest";

std::string grain_file_name(std::size_t index) {
  return fmt::format("grains-{:06}", index + 1);
}

/// With no link in it, and no slash at its end.
fs::path resolved(const fs::path& folder) {
  std::error_code shows_later;
  auto whole = fs::weakly_canonical(fs::absolute(folder, shows_later), shows_later);
  return whole.has_filename() ? whole : whole.parent_path();
}

fs::path draft_of(const fs::path& target) {
  return target.parent_path() / (std::string(os::atomic_file::draft_prefix) +
                                 os::sha256_hex(target.filename().native()).substr(0, 16));
}

os::unique_fd open_folder(const fs::path& folder) {
  return os::unique_fd(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

bool sync(const os::unique_fd& folder) {
  return folder && (::fsync(folder.get()) == 0 || errno == EINVAL);
}

result<void> check_is_free(const fs::path& target, const std::string& shown) {
  struct stat own{};
  struct stat above{};
  if (::stat(target.c_str(), &own) != 0) {
    return errno == ENOENT && !target.empty() ? result<void>()
                                              : os::system_failure("cannot write " + shown);
  }
  if (std::error_code failure; !S_ISDIR(own.st_mode) || !fs::is_empty(target, failure)) {
    return fail(errc::invalid_argument, shown + " exists; a backup needs a new or empty folder");
  }
  if (::stat(target.parent_path().c_str(), &above) == 0 && above.st_dev != own.st_dev) {
    return fail(errc::invalid_argument, shown + " is a mount point; name a new folder within it");
  }
  return {};
}

/// The payload of a file. Unless it is empty, `checksum` must be that of the payload.
result<shared_bytes> read_sealed(const fs::path& file, os::file_format format,
                                 const std::string& checksum) {
  if (std::error_code failure; !fs::exists(file, failure) && !failure) {
    return fail(errc::corrupt, file.string() + " is missing");
  }
  return os::read_file(file, max_file_bytes)
      .and_then([&](std::string content) -> result<shared_bytes> {
        const auto whole = std::make_shared<const std::string>(std::move(content));
        const auto payload = os::unseal(format, *whole);
        if (!payload) {
          return fail(payload.error().code, file.string() + " " + payload.error().message);
        }
        if (!checksum.empty() && checksum != os::checksum_of(*whole)) {
          return fail(errc::corrupt, file.string() + " has the content of another file");
        }
        return shared_bytes(whole, std::as_bytes(std::span(*payload)));
      });
}

template <class T>
result<T> read_as(const fs::path& file, os::file_format format, const std::string& checksum) {
  return read_sealed(file, format, checksum).and_then([&](shared_bytes payload) -> result<T> {
    auto value = messages::decode<T>(std::move(payload));
    return value ? std::move(value) : fail(errc::corrupt, file.string() + " is malformed");
  });
}

} // namespace

result<backup_writer> backup_writer::create(const fs::path& folder) {
  if (folder.empty()) {
    return fail(errc::invalid_argument, "the backup's folder has no name");
  }
  backup_writer made;
  made.target_ = resolved(folder);
  made.draft_ = draft_of(made.target_);
  if (auto is_free = check_is_free(made.target_, folder.string()); !is_free) {
    return fail(std::move(is_free.error()));
  }
  const bool is_there = ::mkdir(made.draft_.c_str(), S_IRWXU) == 0 || errno == EEXIST;
  auto draft = is_there ? open_folder(made.draft_) : os::unique_fd();
  struct stat status{};
  if (!draft || ::fstat(draft.get(), &status) != 0) {
    return os::system_failure("cannot write " + folder.string());
  }
  if (status.st_uid != ::geteuid() && (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    return fail(errc::io, made.draft_.string() + " is in the way, and another user's");
  }
  if (::flock(draft.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return fail(errc::io, "another backup is being written to " + folder.string());
  }
  // The writer that had the lock may have just committed it.
  if (struct stat named{};
      ::stat(made.draft_.c_str(), &named) != 0 || named.st_ino != status.st_ino) {
    return fail(errc::io, "another backup has been written to " + folder.string());
  }
  made.lock_ = std::move(draft);
  std::error_code failure;
  for (fs::directory_iterator next(made.draft_, failure), end; !failure && next != end;
       next.increment(failure)) {
    ::unlink(next->path().c_str());
  }
  return made;
}

void backup_writer::abandon(const fs::path& folder) {
  const auto draft = draft_of(resolved(folder));
  // Out of the writer's reach first, or it could commit what is half removed.
  const auto doomed = fs::path(draft).concat(fmt::format("-{}", ::getpid()));
  if (std::error_code stays; std::rename(draft.c_str(), doomed.c_str()) == 0) {
    fs::remove_all(doomed, stays);
  }
}

backup_writer::~backup_writer() {
  if (std::error_code stays; lock_) {
    fs::remove_all(draft_, stays);
  }
}

result<void> backup_writer::write(const std::string& name, const std::string& sealed) {
  size_bytes_ += sealed.size();
  return os::atomic_file::create(draft_ / name, os::readers::owner)
      .and_then([&](os::atomic_file file) {
        return file.append(sealed).and_then([&] { return file.commit(); });
      })
      .map_error([&](error cause) {
        if (const auto at = cause.message.find(draft_.native()); at != std::string::npos) {
          cause.message.replace(at, draft_.native().size(), target_.native());
        }
        return cause;
      });
}

result<std::string> backup_writer::add_part(std::span<const std::byte> content) {
  const auto sealed = os::seal(part_format, content);
  auto checksum = os::checksum_of(sealed);
  const auto name = "part-" + checksum;
  std::error_code failure;
  return (fs::exists(draft_ / name, failure) ? result<void>() : write(name, sealed)).map([&] {
    return std::move(checksum);
  });
}

result<void> backup_writer::add(backed_up_grain grain) {
  unwritten_bytes_ +=
      grain.name.size() + grain.record.size() + (grain.parts.size() * os::sha256_hex_digits);
  unwritten_.push_back(std::move(grain));
  return unwritten_bytes_ >= grain_file_bytes ? write_grains() : result<void>();
}

result<void> backup_writer::write_grains() {
  const auto sealed = os::seal(grains_format, messages::encode(std::exchange(unwritten_, {})));
  unwritten_bytes_ = 0;
  manifest_.grain_files.push_back(os::checksum_of(sealed));
  return write(grain_file_name(manifest_.grain_files.size() - 1), sealed);
}

result<std::uint64_t> backup_writer::commit() {
  return (unwritten_.empty() ? result<void>() : write_grains())
      .and_then([&] {
        return write(manifest_name, os::seal(manifest_format, messages::encode(manifest_)));
      })
      .and_then([&]() -> result<std::uint64_t> {
        if (!sync(lock_) || std::rename(draft_.c_str(), target_.c_str()) != 0) {
          return os::system_failure("cannot write " + target_.string());
        }
        lock_.reset();
        // A folder that may be written but not read cannot be synced.
        if (const auto above = open_folder(target_.parent_path()); above && !sync(above)) {
          return os::system_failure("cannot write " + target_.string());
        }
        return size_bytes_;
      });
}

result<backup_reader> backup_reader::open(const fs::path& folder) {
  if (std::error_code failure; !fs::is_directory(folder, failure)) {
    return os::system_failure("cannot read " + folder.string(),
                              failure ? failure.value() : ENOTDIR);
  }
  return read_as<backup_manifest>(folder / manifest_name, manifest_format, {})
      .map([&](backup_manifest manifest) {
        backup_reader opened;
        opened.folder_ = folder;
        opened.manifest_ = std::move(manifest);
        return opened;
      });
}

result<std::vector<backed_up_grain>> backup_reader::grains_in(std::size_t file) const {
  return read_as<std::vector<backed_up_grain>>(folder_ / grain_file_name(file), grains_format,
                                               manifest_.grain_files.at(file));
}

result<shared_bytes> backup_reader::part(const std::string& checksum) const {
  if (!os::is_sha256_hex(checksum)) {
    return fail(errc::corrupt, "a file of grains in " + folder_.string() + " names no proper part");
  }
  return read_sealed(folder_ / ("part-" + checksum), part_format, checksum);
}

} // namespace gpubridge::client
