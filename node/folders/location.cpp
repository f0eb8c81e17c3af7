#include "node/folders/location.hpp"

#include "os/child_process.hpp"
#include "os/temporary_folder.hpp"

namespace gpubridge::node {

namespace fs = std::filesystem;

store_location store_location::of_folder(medium kind, const fs::path& folder) {
  std::error_code ignored;
  return {kind, fs::weakly_canonical(folder, ignored), os::host_name(),
          os::disk::current().id_of(folder), os::own_executable()};
}

bool store_location::may_remain() const {
  if (kind != medium::disk || host != os::host_name()) {
    return true;
  }
  auto& files = os::disk::current();
  return files.id_of(name).is_same(folder) && files.exists(fs::path(name) / "cluster.db");
}

bool store_location::is_same(const store_location& other) const {
  return kind == other.kind &&
         (kind == medium::etcd ? name == other.name : folder.is_same(other.folder));
}

std::string store_location::describe() const {
  return kind == medium::etcd ? name : name + " on " + host;
}

} // namespace gpubridge::node
