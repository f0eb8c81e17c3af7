#include "gpu/scheduling/mapping_limits.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <utility>

#include <sys/resource.h>
#include <unistd.h>

namespace gpubridge::gpu {

mapping_room measure_mapping_room() {
  mapping_room room;
  // Each limit, and the field of statm that counts against it.
  for (const auto& [resource, field] :
       std::array{std::pair(RLIMIT_AS, 0), std::pair(RLIMIT_DATA, 5)}) {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    ::getrlimit(resource, &limit);
    if (limit.rlim_cur == RLIM_INFINITY) {
      continue;
    }
    std::ifstream sizes("/proc/self/statm");
    std::uint64_t used_pages = 0;
    for (int index = 0; index <= field; ++index) {
      sizes >> used_pages;
    }
    const std::uint64_t unused =
        limit.rlim_cur -
        std::min<std::uint64_t>(limit.rlim_cur, used_pages * ::sysconf(_SC_PAGESIZE));
    room.unused_bytes = std::min(room.unused_bytes, unused);
    room.spare_bytes =
        std::min(room.spare_bytes, unused - std::min<std::uint64_t>(unused, limit.rlim_cur / 4));
  }
  return room;
}

} // namespace gpubridge::gpu
