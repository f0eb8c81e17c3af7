#include "gpu/cpu/codegen/frame_layout.hpp"

#include <algorithm>

#include "gpu/cpu/alignment.hpp"

namespace gpubridge::gpu::cpu::codegen {

frame_layout::frame_layout(const kernel& code, const divergence& flow)
    : crosses_blocks_(code.register_bits.size()), holds_register_(code.register_bits.size()),
      holds_pending_(code.blocks.size()) {
  for (block_id id = 0; id < code.blocks.size(); ++id) {
    const auto note = [&, own = code.segment_of(id)](block_id other) {
      if (!holds_pending_[other] && code.segment_of(other) != own) {
        holds_pending_[other] = true;
      }
    };
    std::ranges::for_each(code.blocks[id].successors(), note);
    std::ranges::for_each(flow.around(id).pending, note);
  }
  for (block_id id = 0; id < code.blocks.size(); ++id) {
    for (const auto reg : code.live_in[id]) {
      crosses_blocks_[reg] = true;
      holds_register_[reg] = holds_register_[reg] || holds_pending_[id];
    }
  }
  for (ptx::register_id reg = 0; reg < holds_register_.size(); ++reg) {
    holds_register_[reg] = holds_register_[reg] || flow.survives_waits(reg);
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
