#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include <gpubridge/shared_data.hpp>

namespace gpubridge::actors {

/// The versions of shared data that one call has seen. Safe to use from any thread.
class seen_versions {
public:
  std::optional<versioned<any_buffer>> find(const std::string& name) const {
    const std::scoped_lock lock(mutex_);
    const auto found = by_name_.find(name);
    return found != by_name_.end() ? std::optional(found->second) : std::nullopt;
  }

  versioned<any_buffer> keep_first(const std::string& name, const versioned<any_buffer>& offered) {
    const std::scoped_lock lock(mutex_);
    return by_name_.try_emplace(name, offered).first->second;
  }

private:
  mutable std::mutex mutex_;
  std::map<std::string, versioned<any_buffer>> by_name_;
};

} // namespace gpubridge::actors
