#include "gpu/cpu/passes/library_calls.hpp"

#include "gpu/cpu/ptx/opcodes.hpp"

namespace gpubridge::gpu::cpu {
namespace {

using ptx::instruction;
using ptx::opcode;

/// A function of CUDA's library that the runtime provides.
struct library_function {
  std::string_view name;
  abi::service service;
  /// The widths of the parameters that it needs, and of its result.
  std::array<unsigned, 3> parameter_bits;
  unsigned result_bits = 0;
};

constexpr library_function library[] = {
    {"__assertfail", abi::service::failed_assertion, {64, 64, 32}},
    {"vprintf", abi::service::print, {64, 64}, 32},
    {"malloc", abi::service::allocate, {64}, 64},
    {"free", abi::service::release, {64}},
};

} // namespace

bool append_library_call(kernel& code, const instruction& call,
                         const std::function<void(ptx::operand&)>& locate) {
  const auto* const known = std::ranges::find(library, call.callee, &library_function::name);
  if (known == std::end(library)) {
    return false;
  }
  const auto access = [&](instruction step, unsigned bits) {
    step.types[0].bits = bits;
    locate(step.inputs[0]);
    code.code.push_back(std::move(step));
  };
  const bool is_fatal = known->service == abi::service::failed_assertion;
  instruction made{.op = is_fatal ? opcode::trap : opcode::library_call, .service = known->service};
  made.place = is_fatal ? 0 : call.place; // An assertion names its own.
  for (std::size_t i = 0; i < known->parameter_bits.size(); ++i) {
    if (const auto bits = known->parameter_bits[i]; bits > 0 && i < call.inputs.size()) {
      made.inputs.push_back(code.add_register(bits));
      access(ptx::make("ld.local.b64", {made.inputs.back()}, {call.inputs[i]}), bits);
    }
  }
  if (known->result_bits > 0 && !call.outputs.empty()) {
    made.outputs.push_back(code.add_register(known->result_bits));
  }
  code.code.push_back(made);
  if (!made.outputs.empty()) {
    access(ptx::make("st.local.b64", {}, {call.outputs[0], made.outputs[0]}), known->result_bits);
  }
  return true;
}

} // namespace gpubridge::gpu::cpu
