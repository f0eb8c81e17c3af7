#include "gpu/cpu/codegen/frame_layout.hpp"

#include <algorithm>

#include "gpu/cpu/alignment.hpp"

namespace gpubridge::gpu::cpu::codegen {

frame_layout::frame_layout(const kernel& code, const divergence& flow)
    : code_(&code), holds_register_(code.register_bits.size()), holds_pending_(code.blocks.size()) {
  for (std::size_t segment = 0; segment < code.segment_starts.size(); ++segment) {
    const auto end = code.segment_end(segment);
    block_set pending;
    for (auto id = code.segment_starts[segment]; id < end; ++id) {
      pending.merge(flow.around(id).pending);
      for (const auto next : code.blocks[id].successors()) {
        holds_pending_[next] = holds_pending_[next] || code.segment_of(next) != segment;
      }
    }
    for (auto id = pending.first(end); id != no_block; id = pending.first(id + 1)) {
      holds_pending_[id] = true;
    }
  }
  block_set entries;
  for (block_id id = 0; id < code.blocks.size(); ++id) {
    entries = holds_pending_[id] ? entries.with(id) : entries;
  }
  for (ptx::register_id reg = 0; reg < holds_register_.size(); ++reg) {
    holds_register_[reg] = flow.survives_waits(reg) || entries.meets(code.live_runs[reg]);
  }
  // A meeting would otherwise read the mask of every block where lanes may be pending.
  if (code.is_long() && !flow.is_lockstep()) {
    alive_ = append(sizeof(abi::lane_mask));
  }
}

std::optional<std::uint64_t> frame_layout::offset_of(ptx::register_id reg, part which,
                                                     unsigned size_bytes) {
  if (!holds_register_[reg]) {
    return std::nullopt;
  }
  const auto [place, is_new] = registers_.try_emplace({reg, which});
  return is_new ? place->second = append(size_bytes) : place->second;
}

std::optional<std::uint64_t> frame_layout::offset_of_pending(block_id id) {
  if (!holds_pending_[id]) {
    return std::nullopt;
  }
  const auto [place, is_new] = masks_.try_emplace(id);
  return is_new ? place->second = append(sizeof(abi::lane_mask)) : place->second;
}

std::uint32_t frame_layout::size_bytes() const {
  return static_cast<std::uint32_t>(round_up(size_bytes_, abi::frame_alignment));
}

std::uint64_t frame_layout::append(unsigned size_bytes) {
  return append_aligned(size_bytes_, size_bytes,
                        std::min<std::size_t>(size_bytes, abi::frame_alignment));
}

} // namespace gpubridge::gpu::cpu::codegen
