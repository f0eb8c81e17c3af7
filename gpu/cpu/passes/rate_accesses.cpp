// Older code waits for another thread in a loop of volatile loads. Such a load synchronises, as an
// atomic one does. Any other volatile access can race like a plain one.

#include <algorithm>

#include "gpu/cpu/passes/passes.hpp"

namespace gpubridge::gpu::cpu {
namespace {

using abi::strength;
using ptx::instruction;
using ptx::operand;

/// For each register, whether a branch depends on it.
std::vector<bool> find_deciding_registers(const kernel& code) {
  std::vector<std::vector<const instruction*>> writers(code.register_bits.size());
  std::vector<operand> pending;
  for (const auto& each : code.blocks) {
    pending.push_back(each.condition.value_or(operand{}));
    for (const auto& step : each.body) {
      for (const auto& output : step.outputs) {
        if (output.is_register()) {
          writers[output.id].push_back(&step);
        }
      }
    }
  }
  std::vector<bool> decides(writers.size());
  while (!pending.empty()) {
    const auto used = pending.back();
    pending.pop_back();
    if (used.is_register() && !decides[used.id]) {
      decides[used.id] = true;
      for (const auto* const step : writers[used.id]) {
        pending.insert(pending.end(), step->inputs.begin(), step->inputs.end());
      }
    }
  }
  return decides;
}

} // namespace

void rate_accesses(kernel& code) {
  if (!code.checks_bounds) {
    return;
  }
  const bool spins = std::ranges::count(code.blocks, abi::wait::yield, &block::wait) > 0;
  const auto decides = find_deciding_registers(code);
  const auto is_polled = [&](const operand& output) {
    return spins && output.is_register() && decides[output.id];
  };
  for (auto& each : code.blocks) {
    for (auto& step : each.body) {
      if (!step.is_access() || !step.is_ordered()) {
        continue;
      }
      if (step.op == ptx::opcode::atomic) {
        step.how_strong = step.outputs.empty() ? strength::publishing : strength::synchronising;
      } else if (step.has("relaxed") || step.has("acquire") || step.has("release") ||
                 std::ranges::any_of(step.outputs, is_polled)) {
        step.how_strong = strength::synchronising;
      } else {
        step.how_strong = strength::unsynchronised;
      }
    }
  }
}

} // namespace gpubridge::gpu::cpu
