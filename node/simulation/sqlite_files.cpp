#include "node/simulation/sqlite_files.hpp"

#include <algorithm>
#include <cerrno>
#include <utility>

#include <sqlite3.h>

#include "node/simulation/machine_disk.hpp"

namespace gpubridge::testing {

namespace {

constexpr int sector_bytes = 4096;

/// SQLite sets the memory aside, and knows only the base.
struct open_file : sqlite3_file {
  machine_disk& disk;
  file_system::shared_entry entry;
  /// As on a real system, the first sync of a new journal covers its folder too.
  std::filesystem::path unsynced_folder;
};

open_file& own(sqlite3_file* file) {
  return *static_cast<open_file*>(file);
}

machine_disk& current_disk() {
  return static_cast<machine_disk&>(os::disk::current());
}

int status_of(int number, int failure) {
  if (number == 0) {
    return SQLITE_OK;
  }
  return number == ENOSPC ? SQLITE_FULL : failure;
}

int read(sqlite3_file* file, void* into, int count, sqlite3_int64 offset) {
  if (own(file).disk.is_detached()) {
    return SQLITE_IOERR_READ;
  }
  const auto& content = own(file).entry->content;
  auto* const first = static_cast<char*>(into);
  const auto copied = content.copy(first, count, std::min<std::size_t>(offset, content.size()));
  std::fill(first + copied, first + count, 0);
  return std::cmp_equal(copied, count) ? SQLITE_OK : SQLITE_IOERR_SHORT_READ;
}

int write(sqlite3_file* file, const void* from, int count, sqlite3_int64 offset) {
  const std::string_view data(static_cast<const char*>(from), count);
  return status_of(own(file).disk.write_at(own(file).entry, offset, data), SQLITE_IOERR_WRITE);
}

int truncate(sqlite3_file* file, sqlite3_int64 size_bytes) {
  return status_of(own(file).disk.resize(own(file).entry, size_bytes), SQLITE_IOERR_TRUNCATE);
}

int sync(sqlite3_file* file, int /*flags*/) {
  auto& opened = own(file);
  const int status = status_of(opened.disk.sync(*opened.entry), SQLITE_IOERR_FSYNC);
  const auto folder = std::exchange(opened.unsynced_folder, {});
  return folder.empty() || opened.disk.sync_folder(folder) ? status : SQLITE_IOERR_DIR_FSYNC;
}

sqlite3_io_methods file_methods() {
  sqlite3_io_methods methods{};
  methods.iVersion = 1;
  methods.xClose = [](sqlite3_file* file) {
    std::destroy_at(&own(file));
    return SQLITE_OK;
  };
  methods.xRead = read;
  methods.xWrite = write;
  methods.xTruncate = truncate;
  methods.xSync = sync;
  methods.xFileSize = [](sqlite3_file* file, sqlite3_int64* size_bytes) {
    *size_bytes = std::ssize(own(file).entry->content);
    return SQLITE_OK;
  };
  methods.xLock = methods.xUnlock = [](sqlite3_file*, int) { return SQLITE_OK; };
  methods.xCheckReservedLock = [](sqlite3_file*, int* is_reserved) {
    *is_reserved = 0;
    return SQLITE_OK;
  };
  methods.xFileControl = [](sqlite3_file*, int, void*) { return SQLITE_NOTFOUND; };
  methods.xSectorSize = [](sqlite3_file*) { return sector_bytes; };
  methods.xDeviceCharacteristics = [](sqlite3_file*) { return SQLITE_IOCAP_POWERSAFE_OVERWRITE; };
  return methods;
}

/// A temporary file has no name.
int open(sqlite3_vfs* /*vfs*/, const char* name, sqlite3_file* file, int flags, int* granted) {
  static const auto methods = file_methods();
  auto& disk = current_disk();
  const std::filesystem::path path = name != nullptr ? name : "";
  const bool may_create = (flags & SQLITE_OPEN_CREATE) != 0;
  auto entry = path.empty() ? nullptr : disk.find(path);
  if (!entry && (!may_create || disk.create(path, entry) != 0)) {
    file->pMethods = nullptr;
    return SQLITE_CANTOPEN;
  }
  const bool is_journal = (flags & (SQLITE_OPEN_MAIN_JOURNAL | SQLITE_OPEN_WAL)) != 0;
  new (file) open_file{
      {&methods}, disk, std::move(entry), may_create && is_journal ? path.parent_path() : ""};
  if (granted != nullptr) {
    *granted = flags;
  }
  return SQLITE_OK;
}

int remove(sqlite3_vfs* /*vfs*/, const char* name, int syncs_folder) {
  auto& disk = current_disk();
  const std::filesystem::path path = name;
  disk.remove(path);
  return !disk.is_detached() && (syncs_folder == 0 || disk.sync_folder(path.parent_path()))
             ? SQLITE_OK
             : SQLITE_IOERR_DELETE;
}

sqlite3_vfs make_vfs() {
  sqlite3_vfs vfs = *sqlite3_vfs_find(nullptr); // For its time and randomness.
  vfs.zName = "gpubridge-simulated";
  vfs.szOsFile = sizeof(open_file);
  vfs.xOpen = open;
  vfs.xDelete = remove;
  vfs.xAccess = [](sqlite3_vfs*, const char* name, int, int* is_there) {
    const auto found = current_disk().find(name);
    *is_there = found && !found->content.empty() ? 1 : 0;
    return SQLITE_OK;
  };
  vfs.xFullPathname = [](sqlite3_vfs*, const char* name, int room, char* whole) {
    sqlite3_snprintf(room, whole, "%s", name);
    return SQLITE_OK;
  };
  return vfs;
}

} // namespace

const char* simulated_sqlite_vfs() {
  static sqlite3_vfs vfs = make_vfs();
  [[maybe_unused]] static const int registered = sqlite3_vfs_register(&vfs, 0);
  return vfs.zName;
}

} // namespace gpubridge::testing
