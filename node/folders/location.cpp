#include "node/folders/location.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "os/child_process.hpp"
#include "os/temporary_folder.hpp"

namespace gpubridge::node {

namespace fs = std::filesystem;

folder_id folder_id::of(const fs::path& folder) {
  struct statx found{};
  if (::statx(AT_FDCWD, folder.c_str(), 0, STATX_INO | STATX_BTIME, &found) != 0) {
    return {};
  }
  const auto& born = found.stx_btime;
  return {found.stx_ino,
          (found.stx_mask & STATX_BTIME) != 0 ? (born.tv_sec * 1'000'000'000) + born.tv_nsec : 0};
}

bool folder_id::is_same(const folder_id& other) const {
  return inode == other.inode && (born_ns == other.born_ns || born_ns == 0 || other.born_ns == 0);
}

store_location store_location::of_folder(medium kind, const fs::path& folder) {
  std::error_code ignored;
  return {kind, fs::weakly_canonical(folder, ignored), os::host_name(), folder_id::of(folder),
          os::own_executable()};
}

bool store_location::may_remain() const {
  if (kind != medium::disk || host != os::host_name()) {
    return true;
  }
  std::error_code absent;
  return folder_id::of(name).is_same(folder) && fs::exists(fs::path(name) / "cluster.db", absent);
}

bool store_location::is_same(const store_location& other) const {
  return kind == other.kind &&
         (kind == medium::etcd ? name == other.name : folder.is_same(other.folder));
}

std::string store_location::describe() const {
  return kind == medium::etcd ? name : name + " on " + host;
}

} // namespace gpubridge::node
