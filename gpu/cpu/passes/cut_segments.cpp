// Many of LLVM's passes take time that grows faster than a function does. So a long kernel becomes
// several functions of a bounded size, each with a run of its blocks.

#include <numeric>
#include <tuple>

#include "gpu/cpu/passes/passes.hpp"

namespace gpubridge::gpu::cpu {
namespace {

/// In the units of `weight_of`.
constexpr std::size_t max_segment_weight = 4000;
constexpr std::size_t max_block_weight = 1000;
/// Branches are what slows LLVM most. Straight code stays whole for longer, as a cut costs some
/// speed.
constexpr std::size_t branch_weight = 16;

/// Roughly how much code it becomes.
std::size_t weight_of(const ptx::instruction& step) {
  if (step.is_access()) {
    return step.where == ptx::space::parameter ? 1 : 4;
  }
  return step.op >= ptx::opcode::rcp ? 4 : 1;
}

/// For each block, the weight of those before it; and last, that of all.
std::vector<std::size_t> running_weights(const std::vector<block>& blocks) {
  std::vector<std::size_t> sums{0};
  for (const auto& each : blocks) {
    sums.push_back(sums.back() + branch_weight);
    for (const auto& step : each.body) {
      sums.back() += weight_of(step);
    }
  }
  return sums;
}

/// For each block, the loops that a cut before it would go through.
std::vector<int> count_loops(const std::vector<block>& blocks) {
  std::vector<int> loops(blocks.size() + 1);
  for (block_id id = 0; id < blocks.size(); ++id) {
    if (blocks[id].is_latch) {
      ++loops[blocks[id].next + 1];
      --loops[id + 1];
    }
  }
  std::partial_sum(loops.begin(), loops.end(), loops.begin());
  return loops;
}

void mark_short_loops(std::vector<block>& blocks, const std::vector<std::size_t>& before) {
  for (block_id id = 0; id < blocks.size(); ++id) {
    if (blocks[id].is_latch && before[id + 1] - before[blocks[id].next] <= max_segment_weight) {
      for (auto member = blocks[id].next; member <= id; ++member) {
        blocks[member].in_short_loop = true;
      }
    }
  }
}

} // namespace

void limit_blocks(kernel& code) {
  for (block_id id = 0, end = static_cast<block_id>(code.blocks.size()); id < end; ++id) {
    auto whole = std::exchange(code.blocks[id], {});
    auto last = id;
    std::size_t weight = 0;
    for (auto& step : whole.body) {
      if (weight >= max_block_weight) {
        last = code.blocks[last].next = static_cast<block_id>(code.blocks.size());
        code.blocks.emplace_back();
        weight = 0;
      }
      weight += weight_of(step);
      code.blocks[last].body.push_back(std::move(step));
    }
    whole.body = std::move(code.blocks[last].body);
    code.blocks[last] = std::move(whole);
  }
}

void cut_segments(kernel& code) {
  const auto before = running_weights(code.blocks);
  const auto loops = count_loops(code.blocks);
  mark_short_loops(code.blocks, before);
  code.segment_starts = {0};
  for (block_id start = 0; before.back() - before[start] > max_segment_weight;) {
    const auto cost = [&](block_id cut) {
      const bool is_early = before[cut] - before[start] < max_segment_weight / 2;
      // A small segment is worth its cost only if it keeps the next loop whole.
      return std::tuple(is_early && !code.blocks[cut].in_short_loop, loops[cut], is_early,
                        is_early ? 0 : code.live_in[cut].size());
    };
    auto best = start + 1;
    for (auto cut = best; before[cut] - before[start] <= max_segment_weight; ++cut) {
      best = cost(cut) <= cost(best) ? cut : best;
    }
    if (best == code.blocks.size()) {
      break;
    }
    code.segment_starts.push_back(start = best);
  }
}

} // namespace gpubridge::gpu::cpu
