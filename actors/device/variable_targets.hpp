#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "gpu/device.hpp"

namespace gpubridge::actors {

/// Keeps the buffers whose addresses may be in a program's variables.
///
/// An assignment may fail, or be overtaken by one on another queue. So its buffers go only when an
/// assignment that began after it had ended has covered it, and has succeeded.
class variable_targets {
public:
  using memories = std::vector<std::shared_ptr<gpu::memory>>;

  /// Gives the number for `end`.
  std::uint64_t begin(std::uint64_t address, std::uint64_t size_bytes, memories targets);
  void end(std::uint64_t number, bool has_succeeded);

  void append_to(memories& reached) const;

private:
  struct assignment {
    std::uint64_t address = 0;
    std::uint64_t size_bytes = 0;
    memories targets;
    std::uint64_t begun_at = 0;
    std::uint64_t ended_at = UINT64_MAX;
  };

  std::vector<assignment> assignments_;
  std::uint64_t clock_ = 0;
};

} // namespace gpubridge::actors
