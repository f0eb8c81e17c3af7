#pragma once

#include <map>

#include "gpu/cpu/passes/kernel.hpp"

namespace gpubridge::gpu::cpu {

/// A kernel's shared memory: the static variables in the order of their first use, and then the
/// dynamic part.
class shared_layout {
public:
  /// Every dynamic variable is at 0 until `finish`.
  std::uint64_t offset_of(const ptx::variable& variable);
  /// That input of that instruction of the kernel is the address of a dynamic variable.
  void note_dynamic_use(std::size_t step, std::size_t input);
  /// Sets `shared_bytes`, and moves the dynamic part behind the static variables.
  void finish(kernel& code) const;

private:
  std::map<const ptx::variable*, std::uint64_t> offsets_;
  std::uint64_t static_bytes_ = 0;
  std::vector<std::pair<std::size_t, std::size_t>> dynamic_uses_;
  std::uint64_t dynamic_alignment_ = 16;
};

} // namespace gpubridge::gpu::cpu
