#include "gpu/cpu/passes/divergence.hpp"

#include <algorithm>
#include <array>

namespace gpubridge::gpu::cpu {
namespace {

using abi::wait;

/// For each block, whether lanes there can reach a collective before an aligned barrier.
std::vector<bool> find_collectives_ahead(const std::vector<block>& blocks) {
  const auto before = predecessors(blocks);
  std::vector<bool> reaches(blocks.size());
  std::vector<block_id> pending;
  for (block_id id = 0; id < blocks.size(); ++id) {
    if (blocks[id].wait == wait::meeting) {
      pending.push_back(id);
    }
  }
  while (!pending.empty()) {
    const auto id = pending.back();
    pending.pop_back();
    if (!reaches[id] && blocks[id].wait != wait::aligned_barrier) {
      reaches[id] = true;
      pending.insert(pending.end(), before[id].begin(), before[id].end());
    }
  }
  return reaches;
}

std::vector<block_id> joined(std::vector<block_id> blocks, std::initializer_list<block_id> added) {
  for (const auto id : added) {
    const auto place = std::ranges::lower_bound(blocks, id);
    if (id != no_block && (place == blocks.end() || *place != id)) {
      blocks.insert(place, id);
    }
  }
  return blocks;
}

} // namespace

divergence::divergence(const kernel& code, abi::warp_layout layout)
    : code_(&code), shapes_(code, layout), around_(code.blocks.size()),
      reaches_collective_(find_collectives_ahead(code.blocks)),
      survives_(code.register_bits.size()), held_(code.register_bits.size()) {
  do {
    changed_ = false;
    for (block_id id = 0; id < code.blocks.size(); ++id) {
      visit(id);
    }
  } while (changed_);
}

wait divergence::wait_after(block_id id) const {
  const auto reason = code_->blocks[id].wait;
  const auto& others = around_[id];
  const bool may_be_joined = others.parked || std::ranges::any_of(others.pending, [&](block_id at) {
                               return reaches_collective_[at];
                             });
  return reason == wait::meeting && !may_be_joined ? wait::none : reason;
}

bool divergence::is_lockstep() const {
  if (code_->checks_bounds) {
    return false; // The race check has to hear of each barrier.
  }
  for (block_id id = 0; id < code_->blocks.size(); ++id) {
    const auto reason = wait_after(id);
    const bool for_block = reason == wait::aligned_barrier || reason == wait::barrier;
    if (reason != wait::none && (!for_block || around_[id].any())) {
      return false;
    }
  }
  return true;
}

bool divergence::must_blend(block_id id, ptx::register_id reg) const {
  const auto& others = around_[id];
  return (others.parked && held_[reg]) || std::ranges::any_of(others.pending, [&](block_id at) {
           return std::ranges::binary_search(code_->live_in[at], reg);
         });
}

void divergence::visit(block_id id) {
  const auto& current = code_->blocks[id];
  for (const auto& step : current.body) {
    const auto result = shapes_.of_result(step);
    for (const auto& output : step.outputs) {
      if (output.is_register()) {
        changed_ |= shapes_.admit(output.id, must_blend(id, output.id) ? varying : result);
      }
    }
  }
  const auto others = around_[id];
  offer(others.pending, others.parked); // This block may have no lanes.
  if (wait_after(id) != wait::none) {
    visit_wait(id);
  } else if (current.condition && shapes_.of(*current.condition).is_uniform()) {
    offer(joined(others.pending, {current.next}), others.parked);
    offer(joined(others.pending, {current.taken}), others.parked);
  } else {
    offer(joined(others.pending, {current.next, current.taken}), others.parked);
  }
}

void divergence::visit_wait(block_id id) {
  const auto& current = code_->blocks[id];
  const auto others = around_[id];
  mark(survives_, id);
  if (!others.any()) {
    return;
  }
  mark(held_, id);
  offer(others.pending, true);
  if (current.wait == wait::meeting) {
    // Lanes whose partners are all present go straight on; the rest finish the collective when
    // they resume, while others are still parked.
    offer(joined(others.pending, {current.next}), true);
    offer(std::array{id}, true);
  } else if (current.wait != wait::aligned_barrier) {
    offer(std::array{current.next}, true);
  }
}

void divergence::offer(std::span<const block_id> candidates, bool parked) {
  if (candidates.empty()) {
    return;
  }
  auto& others = around_[candidates.front()];
  if (const auto rest = candidates.subspan(1); !std::ranges::includes(others.pending, rest)) {
    std::vector<block_id> all;
    std::ranges::set_union(others.pending, rest, std::back_inserter(all));
    others.pending = std::move(all);
    changed_ = true;
  }
  changed_ |= parked && !others.parked;
  others.parked |= parked;
}

void divergence::mark(std::vector<bool>& registers, block_id waiting) {
  const auto add = [&](ptx::register_id reg) {
    changed_ |= !registers[reg];
    registers[reg] = true;
  };
  const auto& current = code_->blocks[waiting];
  std::ranges::for_each(code_->live_in[current.next], add);
  if (current.wait == wait::meeting) {
    for (const auto& input : current.body.back().inputs) {
      if (input.is_register()) {
        add(input.id);
      }
    }
  }
}

} // namespace gpubridge::gpu::cpu
