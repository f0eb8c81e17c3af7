// Walks back from each register's reads to its writes. Most registers live within one block, so
// this is far cheaper than iterating over a set for each block.

#include <algorithm>

#include "gpu/cpu/passes/passes.hpp"

namespace gpubridge::gpu::cpu {
namespace {

struct register_uses {
  /// The blocks that read it before they write it.
  std::vector<block_id> readers;
  std::vector<block_id> writers;
};

std::vector<register_uses> find_uses(const kernel& code) {
  std::vector<register_uses> uses(code.register_bits.size());
  for (block_id id = 0; id < code.blocks.size(); ++id) {
    const auto read = [&](const ptx::operand& input) {
      if (input.is_register() &&
          (uses[input.id].writers.empty() || uses[input.id].writers.back() != id)) {
        uses[input.id].readers.push_back(id);
      }
    };
    for (const auto& step : code.blocks[id].body) {
      for (const auto& input : step.inputs) {
        read(input);
      }
      for (const auto& output : step.outputs) {
        if (output.is_register()) {
          uses[output.id].writers.push_back(id);
        }
      }
    }
    read(code.blocks[id].condition.value_or(ptx::operand{}));
  }
  return uses;
}

} // namespace

void find_live_registers(kernel& code) {
  const auto before = predecessors(code.blocks);
  auto uses = find_uses(code);
  code.live_in.assign(code.blocks.size(), {});
  std::vector<std::optional<ptx::register_id>> written(code.blocks.size());
  for (ptx::register_id reg = 0; reg < uses.size(); ++reg) {
    for (const auto id : uses[reg].writers) {
      written[id] = reg;
    }
    for (auto& pending = uses[reg].readers; !pending.empty();) {
      const auto id = pending.back();
      pending.pop_back();
      auto& live = code.live_in[id];
      if (!live.empty() && live.back() == reg) {
        continue;
      }
      live.push_back(reg);
      std::ranges::copy_if(before[id], std::back_inserter(pending),
                           [&](block_id from) { return written[from] != reg; });
    }
  }
  code.live_runs.assign(uses.size(), {});
  for (block_id id = 0; id < code.blocks.size(); ++id) {
    for (const auto reg : code.live_in[id]) {
      add_to_runs(code.live_runs[reg], id);
    }
  }
}

} // namespace gpubridge::gpu::cpu
