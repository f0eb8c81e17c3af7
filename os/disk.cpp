#include "os/disk.hpp"

#include <cstdio>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "os/files.hpp"
#include "os/simulated_process.hpp"
#include "os/system_error.hpp"

namespace gpubridge::os {

namespace {

namespace fs = std::filesystem;

unique_fd open_folder(const fs::path& folder) {
  return unique_fd(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

class real_disk final : public disk {
public:
  fs::file_type type_of(const path& name) override {
    std::error_code shown_by_the_type;
    return fs::status(name, shown_by_the_type).type();
  }

  folder_id id_of(const path& folder) override {
    struct statx found{};
    if (::statx(AT_FDCWD, folder.c_str(), 0, STATX_INO | STATX_BTIME, &found) != 0) {
      return {};
    }
    const auto& born = found.stx_btime;
    return {found.stx_ino,
            (found.stx_mask & STATX_BTIME) != 0 ? (born.tv_sec * 1'000'000'000) + born.tv_nsec : 0};
  }

  result<std::vector<std::string>> list(const path& folder) override {
    std::vector<std::string> names;
    std::error_code failure;
    for (fs::directory_iterator next(folder, failure), end; !failure && next != end;
         next.increment(failure)) {
      names.push_back(next->path().filename());
    }
    if (failure) {
      return system_failure("cannot read " + folder.string(), failure.value());
    }
    return names;
  }

  result<std::string> read(const path& file, std::uint64_t max_bytes) override {
    return read_file(file, max_bytes);
  }

  result<void> write(const path& file, std::span<const std::byte> content) override {
    return write_file(file, content);
  }

  result<void> touch(const path& file) override {
    const unique_fd made(::open(file.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC, DEFFILEMODE));
    return made ? result<void>() : system_failure("cannot make " + file.string());
  }

  result<void> make_folder(const path& folder, fs::perms allowed) override {
    if (::mkdir(folder.c_str(), static_cast<mode_t>(allowed)) == 0) {
      return {};
    }
    const int number = errno;
    return is_folder(folder) ? result<void>()
                             : system_failure("cannot make the folder " + folder.string(), number);
  }

  bool rename(const path& from, const path& to) override {
    return std::rename(from.c_str(), to.c_str()) == 0;
  }

  void remove(const path& name) override { std::remove(name.c_str()); }

  result<void> sync_folder(const path& folder) override {
    const auto opened = open_folder(folder);
    if (!opened || (::fsync(opened.get()) != 0 && errno != EINVAL)) {
      return system_failure("cannot write to " + folder.string());
    }
    return {};
  }

  std::shared_ptr<void> hold(const path& folder) override {
    auto opened = std::make_shared<unique_fd>(open_folder(folder));
    ::flock(opened->get(), LOCK_SH);
    return opened;
  }

  bool is_held(const path& folder) override {
    const auto opened = open_folder(folder);
    return ::flock(opened.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  }

  const char* sqlite_vfs() override { return nullptr; }
};

} // namespace

bool folder_id::is_same(const folder_id& other) const {
  return inode == other.inode && (born_ns == other.born_ns || born_ns == 0 || other.born_ns == 0);
}

disk& disk::current() {
  static auto* const own = new real_disk; // Never destroyed: grains are saved at exit.
  return simulated != nullptr ? simulated->files() : *own;
}

result<void> disk::make_folders(const path& folder, fs::perms allowed) {
  std::error_code no_working_folder;
  const auto whole = fs::absolute(folder, no_working_folder);
  if (!whole.has_relative_path()) {
    return {};
  }
  if (is_folder(whole)) {
    // Its maker may have died before the sync. One that cannot be synced is not of our making.
    std::ignore = sync_folder(whole.parent_path());
    return {};
  }
  return make_folders(whole.parent_path(), allowed)
      .and_then([&] { return make_folder(whole, allowed); })
      .and_then([&] { return sync_folder(whole.parent_path()); });
}

} // namespace gpubridge::os
