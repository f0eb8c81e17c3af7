#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include <gpubridge/grain_type.hpp>

#include "actors/grains/saving/saved_state.hpp"

namespace gpubridge::actors {

/// Whether a type's factory always gives the same fields. Only then may a grain that has not
/// changed go unsaved: a random id, or the time of its making, would be another the next time. Safe
/// to use from any thread.
class factory_memo {
public:
  /// With the fields of each new grain. The first time, it has the factory make a second object.
  void note(const grain_type& type, const std::string& key, const digest& fields);
  bool varies() const { return varies_; }

private:
  std::mutex mutex_;
  std::optional<digest> first_;
  std::atomic<bool> varies_ = false;
};

} // namespace gpubridge::actors
