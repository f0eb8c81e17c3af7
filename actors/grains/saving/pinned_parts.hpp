#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace gpubridge::actors {

/// The parts that are being read beside their grains' saves. Safe to use from any thread.
class pinned_parts {
public:
  /// All of that grain's, until `narrow`.
  std::uint64_t add(const std::string& grain) {
    const std::scoped_lock lock(mutex_);
    pins_[++last_id_].grain = grain;
    return last_id_;
  }

  void narrow(std::uint64_t id, std::vector<std::string> parts) {
    std::ranges::sort(parts);
    const std::scoped_lock lock(mutex_);
    pins_.at(id).parts = std::move(parts);
  }

  void remove(std::uint64_t id) {
    const std::scoped_lock lock(mutex_);
    pins_.erase(id);
  }

  bool has(const std::string& grain, std::string_view part) const {
    const std::scoped_lock lock(mutex_);
    return std::ranges::any_of(pins_, [&](const auto& entry) {
      const auto& [whose, parts] = entry.second;
      return whose == grain && (!parts || std::binary_search(parts->begin(), parts->end(), part));
    });
  }

private:
  struct pin {
    std::string grain;
    std::optional<std::vector<std::string>> parts;
  };

  mutable std::mutex mutex_;
  std::map<std::uint64_t, pin> pins_;
  std::uint64_t last_id_ = 0;
};

} // namespace gpubridge::actors
