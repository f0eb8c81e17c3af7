#include "gpu/scheduling/path_log.hpp"

#include <utility>

#include <fmt/core.h>

#include "os/log.hpp"

namespace gpubridge::gpu {

void path_log::note_fallback(messages::fast_path path, const std::string& reason) {
  std::unique_lock lock(mutex_);
  ++entry_of(path).fallbacks;
  if (std::exchange(entry_of(path).reason, reason) != reason) {
    lock.unlock();
    os::log_warning(fmt::format("the fast path {} is not taken: {}",
                                messages::fast_path_names.at(static_cast<std::size_t>(path)),
                                reason));
  }
}

messages::path_reports path_log::read() const {
  const std::lock_guard lock(mutex_);
  messages::path_reports reports;
  for (std::size_t index = 0; index < reports.size(); ++index) {
    const entry& each = entries_.at(index);
    reports.at(index) = {each.uses, each.fallbacks, each.reason};
  }
  return reports;
}

} // namespace gpubridge::gpu
