// libcu++ makes an atomic of one or two bytes from a load and a compare-and-swap of the word around
// it, whose address it gets by clearing two bits. The word's other bytes may lie past the buffer's
// end or be another thread's, and stay as they are. So a load of the byte that was meant is checked
// instead.

#include <map>

#include "gpu/cpu/passes/passes.hpp"
#include "gpu/cpu/ptx/opcodes.hpp"

namespace gpubridge::gpu::cpu {
namespace {

using ptx::instruction;
using ptx::opcode;
using ptx::operand;

bool rounds_to_word(const instruction& step) {
  return step.op == opcode::bit_and && step.types[0].bits == 64 && !step.guard &&
         step.outputs[0].is_register() && step.inputs[1].is_immediate() &&
         step.inputs[1].value == -4;
}

bool may_be_widened(const instruction& step) {
  return (step.op == opcode::load ? step.is_ordered()
                                  : step.op == opcode::atomic && step.has("cas")) &&
         step.types[0].bits == 32 && step.vector_size() == 1 && step.offset == 0 &&
         step.inputs[0].is_register();
}

/// For each register that only ever holds a rounded address, a new one for the exact address.
std::map<ptx::register_id, operand> add_exact_addresses(kernel& code) {
  const auto writes = code.count_writes();
  std::map<ptx::register_id, operand> exact;
  for (const auto& step : code.code) {
    if (rounds_to_word(step) && writes[step.outputs[0].id] == 1) {
      exact.emplace(step.outputs[0].id, code.add_register(64));
    }
  }
  return exact;
}

} // namespace

void narrow_checks(kernel& code) {
  if (!code.checks_bounds) {
    return;
  }
  const auto exact = add_exact_addresses(code);
  auto old = std::exchange(code.code, {});
  auto routine = code.subroutines.begin();
  for (std::size_t i = 0; i < old.size(); ++i) {
    if (routine != code.subroutines.end() && routine->first == i) {
      routine++->first = code.code.size();
    }
    auto& step = old[i];
    if (rounds_to_word(step) && exact.contains(step.outputs[0].id)) {
      code.code.push_back(ptx::make("mov.b64", {exact.at(step.outputs[0].id)}, {step.inputs[0]}));
    } else if (may_be_widened(step) && exact.contains(step.inputs[0].id)) {
      auto& probe = code.code.emplace_back(
          ptx::make("ld.relaxed.gpu.b8", {code.add_register(16)}, {exact.at(step.inputs[0].id)}));
      probe.where = step.where;
      probe.guard = step.guard;
      probe.place = step.place;
      step.is_widened = true;
    }
    code.code.push_back(std::move(step));
  }
}

} // namespace gpubridge::gpu::cpu
