#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>

#include "messages/fast_paths.hpp"

namespace gpubridge::gpu {

/// Which of a device's fast paths run, and why one does not. Any thread may use it.
class path_log {
public:
  void note_use(messages::fast_path path) {
    entry_of(path).uses.fetch_add(1, std::memory_order_relaxed);
  }

  /// Work that was meant for the path has taken the ordinary one. The log hears of a new reason.
  void note_fallback(messages::fast_path path, const std::string& reason);

  messages::path_reports read() const;

private:
  struct entry {
    std::atomic<std::uint64_t> uses = 0;
    std::uint64_t fallbacks = 0;
    std::string reason;
  };

  entry& entry_of(messages::fast_path path) { return entries_.at(static_cast<std::size_t>(path)); }

  mutable std::mutex mutex_;
  std::array<entry, messages::fast_path_names.size()> entries_;
};

} // namespace gpubridge::gpu
