#include <algorithm>

#include "gpu/cpu/passes/passes.hpp"

namespace gpubridge::gpu::cpu {

using ptx::opcode;
using ptx::operand;

void lower_address_spaces(kernel& code) {
  for (auto& step : code.code) {
    if (step.op != opcode::cvta) {
      continue;
    }
    const bool to_generic = !step.has("to");
    code.exposes_local_memory |= to_generic && step.where == ptx::space::local;
    step.op = to_generic ? opcode::add : opcode::sub;
    step.inputs.push_back(
        operand::of_immediate(static_cast<std::int64_t>(abi::window(step.where))));
  }
}

void propagate_constants(kernel& code) {
  const auto writes = code.count_writes();
  std::vector<std::optional<std::int64_t>> constants(writes.size());
  for (auto& step : code.code) {
    for (auto& input : step.inputs) {
      if (input.is_register() && constants[input.id]) {
        input = operand::of_immediate(*constants[input.id]);
      }
    }
    if (step.op != opcode::mov || step.inputs.size() != 1 || step.outputs.size() != 1) {
      continue;
    }
    const auto& from = step.inputs[0];
    const auto& to = step.outputs[0];
    const auto bits = step.types[0].bits;
    if (from.is_immediate() && to.is_register() && writes[to.id] == 1 && bits > 1 && bits <= 64) {
      constants[to.id] = from.value & (~std::uint64_t{0} >> (64 - bits));
    }
  }
}

void drop_unread_results(kernel& code) {
  std::vector<bool> is_read(code.register_bits.size());
  const auto note = [&](const operand& used) {
    if (used.is_register()) {
      is_read[used.id] = true;
    }
  };
  for (const auto& step : code.code) {
    std::ranges::for_each(step.inputs, note);
    note(step.guard.value_or(operand{}));
  }
  const auto is_needed = [&](const operand& output) {
    return output.is_register() && is_read[output.id];
  };
  for (auto& step : code.code) {
    if (step.op == opcode::atomic && std::ranges::none_of(step.outputs, is_needed)) {
      step.outputs.clear();
    }
  }
}

} // namespace gpubridge::gpu::cpu
