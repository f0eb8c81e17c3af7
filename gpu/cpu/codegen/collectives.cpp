#include <algorithm>

#include "gpu/cpu/codegen/instructions.hpp"

namespace gpubridge::gpu::cpu::codegen {
namespace {

using ptx::instruction;
using ptx::opcode;

/// Each lane takes the element of `source` that its `index`, which is below the warp size, names.
value permute(warp& lanes, const value& source, const value& index) {
  auto& out = lanes.out();
  if (!source.is_vector() || !index.is_vector()) {
    return source.lane(index);
  }
  if (index.is_constant()) {
    return pick(source, source, [&](unsigned lane) {
      return static_cast<unsigned>(LLVMConstIntGetZExtValue(index.lane(lane).ref()));
    });
  }
  out.store(source, lanes.service_values());
  const auto addresses = out.offset(lanes.service_values(), index * sizeof(std::uint32_t));
  return out.call_intrinsic("llvm.masked.gather", {source.type(), addresses.type()},
                            {addresses, out.constant(32, 1), out.constant(1, 1).spread(), source});
}

value has_lane(const value& mask, const value& lane) {
  return nonzero(mask & 1 << lane);
}

/// A whole warp can skip the masking, but in a long kernel those branches are slow to translate.
value without_absent(warp& lanes, const value& brought, const value& present) {
  constexpr std::size_t many_blocks = 64;
  auto& out = lanes.out();
  const auto masked = [&] { return select(has_lane(present, out.lane_numbers(32)), brought, 0); };
  if (lanes.code().blocks.size() > many_blocks) {
    return masked();
  }
  ir::junction paths(out);
  auto* const partial = out.new_label();
  out.expect(equal(present, ~abi::lane_mask{0}), partial);
  paths.arrive({brought.spread()});
  out.continue_at(partial);
  paths.arrive({masked()});
  return paths.join()[0];
}

void check_sources(warp& lanes, const value& source, const value& partners) {
  if (!lanes.code().checks_bounds) {
    return;
  }
  auto& out = lanes.out();
  auto* const report = out.new_label();
  out.expect(lanes.holds_for_all(has_lane(partners, source)), report);
  auto* const next = out.current();
  out.continue_at(report);
  lanes.pass_operand(0, source);
  lanes.pass_operand(1, partners);
  lanes.give_up({.what = abi::service::absent_lane});
  out.continue_at(next);
}

/// PTX leaves open what comes from a lane that is no partner. GPUs give 0 if it is absent, and its
/// value if only the mask leaves it out.
results exchange(warp& lanes, const instruction& step, const value& brought, const value& present,
                 const value& partners) {
  constexpr unsigned last_lane = abi::warp_size - 1;
  auto& out = lanes.out();
  const auto operand = lanes.read(step.inputs[1], 32) & last_lane;
  if (lanes.shapes().of_result(step).is_uniform()) {
    check_sources(lanes, operand, partners);
    return {select(has_lane(present, operand), brought.lane(operand), 0), out.constant(1, 1)};
  }
  const auto control = lanes.read(step.inputs[2], 32);
  const auto own = out.lane_numbers(32);
  const auto segment_mask = control >> 8 & last_lane;
  const auto segment = own & segment_mask;
  const auto bound = segment | (control & last_lane & ~segment_mask);
  auto source = segment | (operand & ~segment_mask);
  if (step.has("up") || step.has("down")) {
    source = step.has("up") ? own - operand : own + operand;
  } else if (step.has("bfly")) {
    source = own ^ operand;
  }
  const auto valid = compare(step.has("up") ? LLVMIntSGE : LLVMIntSLE, source, bound);
  source = select(valid, source, own);
  check_sources(lanes, source, partners);
  return {permute(lanes, without_absent(lanes, brought, present), source), valid};
}

value vote(const instruction& step, const value& brought, const value& partners) {
  const auto ballot = nonzero(brought).to_mask() & partners;
  if (step.has("ballot")) {
    return ballot;
  }
  if (step.has("any")) {
    return nonzero(ballot);
  }
  const auto all = equal(ballot, partners);
  return step.has("all") ? all : all | equal(ballot, 0);
}

value ask_runtime(warp& lanes, const abi::request& request, const value& brought,
                  const value& partners) {
  auto& out = lanes.out();
  lanes.pass_operand(0, brought.resize(64));
  out.store(partners.resize(64).spread(), lanes.block_field(offsetof(abi::block_state, addresses)));
  lanes.serve(request, lanes.active());
  return lanes.service_result(64).resize(32);
}

/// For lanes that all have the same partners.
value reduce(const instruction& step, const value& brought, const value& partners) {
  struct reduction {
    std::string_view modifier;
    std::string_view intrinsic;
    std::uint32_t neutral;
    bool is_signed = false;
  };
  static constexpr reduction reductions[] = {
      {"min", "llvm.vector.reduce.smin", 0x7fff'ffff, true},
      {"max", "llvm.vector.reduce.smax", 0x8000'0000, true},
      {"min", "llvm.vector.reduce.umin", 0xffff'ffff},
      {"max", "llvm.vector.reduce.umax", 0},
      {"add", "llvm.vector.reduce.add", 0},
      {"and", "llvm.vector.reduce.and", 0xffff'ffff},
      {"or", "llvm.vector.reduce.or", 0},
      {"xor", "llvm.vector.reduce.xor", 0},
  };
  const auto* const how = std::ranges::find_if(reductions, [&](const reduction& each) {
    return step.has(each.modifier) && (!each.is_signed || step.types[0].is_signed());
  });
  const auto terms = select(partners.to_lanes(), brought, how->neutral);
  return terms.owner().call_intrinsic(how->intrinsic, {terms.type()}, {terms});
}

results complete(warp& lanes, const instruction& step, const value& brought, const value& present) {
  const auto partners = lanes.read(step.inputs.back(), 32) & present;
  switch (step.op) {
  case opcode::shfl: return exchange(lanes, step, brought, present, partners);
  case opcode::vote: return {vote(step, brought, partners)};
  case opcode::redux:
    if (!partners.is_vector()) {
      return {reduce(step, brought, partners)};
    }
    return {ask_runtime(lanes, request_to_combine(abi::service::reduce, step), brought, partners)};
  case opcode::match: {
    const auto alike = ask_runtime(lanes, {.what = abi::service::match}, brought, partners);
    const auto all = equal(alike, partners);
    return {step.has("all") ? select(all, alike, 0) : alike, all};
  }
  default: return {};
  }
}

} // namespace

value contribution(warp& lanes, const instruction& step) {
  return lanes.read(step.inputs[0],
                    step.op == opcode::vote ? 1 : std::max(step.types[0].bits, 32U));
}

void emit_collective(warp& lanes, const instruction& step, const value& brought,
                     const value& present) {
  const auto found = complete(lanes, step, brought, present);
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    lanes.write(step.outputs[i], found[i]);
  }
}

} // namespace gpubridge::gpu::cpu::codegen
