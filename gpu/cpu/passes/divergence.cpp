#include "gpu/cpu/passes/divergence.hpp"

#include <algorithm>

namespace gpubridge::gpu::cpu {
namespace {

using abi::wait;

/// The blocks from which lanes can reach a collective before an aligned barrier.
std::vector<block_run> find_collectives_ahead(const std::vector<block>& blocks) {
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
  std::vector<block_run> runs;
  for (block_id id = 0; id < blocks.size(); ++id) {
    if (reaches[id]) {
      add_to_runs(runs, id);
    }
  }
  return runs;
}

} // namespace

divergence::divergence(const kernel& code, abi::warp_layout layout)
    : code_(&code), shapes_(code, layout), around_(code.blocks.size()),
      before_collectives_(find_collectives_ahead(code.blocks)),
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
  const bool is_needless =
      reason == wait::meeting && !others.parked && !others.pending.meets(before_collectives_);
  return is_needless ? wait::none : reason;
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
  return (others.parked && held_[reg]) || others.pending.meets(code_->live_runs[reg]);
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
    offer(others.pending.with(current.next), others.parked);
    offer(others.pending.with(current.taken), others.parked);
  } else {
    offer(others.pending.with(current.next).with(current.taken), others.parked);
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
    offer(others.pending.with(current.next), true);
    offer(block_set().with(id), true);
  } else if (current.wait != wait::aligned_barrier) {
    offer(block_set().with(current.next), true);
  }
}

void divergence::offer(const block_set& candidates, bool parked) {
  if (candidates.empty()) {
    return;
  }
  auto& others = around_[candidates.first()];
  changed_ |= others.pending.merge(candidates.without_first());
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
