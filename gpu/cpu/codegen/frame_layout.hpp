#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "gpu/cpu/passes/divergence.hpp"

namespace gpubridge::gpu::cpu::codegen {

/// What a warp keeps in its frame: all that outlives a wait, or passes between segments. Things get
/// their places when they are first asked for.
class frame_layout {
public:
  /// What is kept of a register.
  enum class part : std::uint8_t { contents, last_unwrapped };

  frame_layout(const kernel& code, const divergence& flow);

  bool crosses_blocks(ptx::register_id reg) const { return !code_->live_runs[reg].empty(); }
  /// Empty if the frame does not hold it.
  std::optional<std::uint64_t> offset_of(ptx::register_id reg, part which, unsigned size_bytes);
  /// Likewise, of the mask of the lanes that are pending at a block. That is zero between runs.
  std::optional<std::uint64_t> offset_of_pending(block_id id);
  /// Of the mask of the lanes that have not exited, if the warp keeps one.
  std::optional<std::uint64_t> offset_of_alive() const { return alive_; }
  std::uint32_t size_bytes() const;

private:
  std::uint64_t append(unsigned size_bytes);

  const kernel* code_;
  std::vector<bool> holds_register_;
  std::vector<bool> holds_pending_;
  std::map<std::pair<ptx::register_id, part>, std::uint64_t> registers_;
  std::map<block_id, std::uint64_t> masks_;
  std::optional<std::uint64_t> alive_;
  std::uint64_t size_bytes_ = 0;
};

} // namespace gpubridge::gpu::cpu::codegen
