#include "gpu/cpu/codegen/instructions.hpp"

#include "gpu/cpu/matrix.hpp"

namespace gpubridge::gpu::cpu::codegen {
namespace {

using ptx::instruction;
using ptx::opcode;

results compute_move(const instruction& step, const operands& in) {
  const auto bits = step.types[0].bits;
  const auto parts = static_cast<unsigned>(step.inputs.size() * step.outputs.size());
  const auto part_bits = bits / parts;
  if (step.inputs.size() > 1) {
    auto packed = in.at(0, part_bits).resize(bits);
    for (unsigned i = 1; i < parts; ++i) {
      packed = packed | in.at(i, part_bits).resize(bits) << i * part_bits;
    }
    return {packed};
  }
  const auto whole = in[0];
  results unpacked{whole.resize(part_bits)};
  for (unsigned i = 1; i < parts; ++i) {
    unpacked.push_back((whole >> i * part_bits).resize(part_bits));
  }
  return unpacked;
}

value is_in_space(abi::space where, const value& address) {
  return where == abi::space::global ? ~below(address, abi::global_floor)
                                     : equal(address >> 32, abi::window(where) >> 32);
}

results compute(const instruction& step, const operands& in) {
  if (step.op == opcode::mov) {
    return compute_move(step, in);
  }
  if (step.op == opcode::isspacep) {
    return {is_in_space(step.where, in.at(0, 64))};
  }
  if (step.op == opcode::cvt) {
    return {compute_conversion(step, in)};
  }
  if (step.op == opcode::cvt_compact) {
    return {compute_compact(step, in)};
  }
  if (step.op >= opcode::setp && step.op <= opcode::testp) {
    return compute_comparison(step, in);
  }
  if (step.op >= opcode::bit_and && step.op <= opcode::szext) {
    return {compute_bitwise(step, in)};
  }
  return step.types[0].is_float() ? results{compute_float(step, in)} : compute_integer(step, in);
}

/// The last lane before a 32-bit index passes the end of its range.
value last_in_range(const linear_value& index, bool is_signed) {
  const auto from_bottom = is_signed ? index.base ^ 0x8000'0000 : index.base;
  const auto stride = index.form.stride;
  return (stride > 0 ? ~from_bottom : from_bottom) / std::abs(stride);
}

/// A result wraps where its one wrapping input does, or else where the index that it widens does.
value find_wrap(warp& lanes, const instruction& step) {
  const auto narrow = step.types[step.op == opcode::cvt ? 1 : 0];
  const auto& shapes = lanes.shapes();
  for (std::size_t i = narrow.bits == 64 ? 0 : 2; i < step.inputs.size(); ++i) {
    if (shapes.of(step.inputs[i], 64).wrap_step != 0) {
      return lanes.read_linear(step.inputs[i], 64).last_unwrapped;
    }
  }
  const auto& index = step.inputs[shapes.of(step.inputs[0], 32).is_uniform() ? 1 : 0];
  return last_in_range(lanes.read_linear(index, 32), narrow.is_signed());
}

void emit_computation(warp& lanes, const instruction& step) {
  const auto form = lanes.shapes().of_result(step);
  const auto found = compute(step, operands(lanes, step, form.linear));
  if (form.linear && !form.is_uniform()) {
    lanes.write_linear(step.outputs[0],
                       {form, found[0], form.wrap_step != 0 ? find_wrap(lanes, step) : value()});
    return;
  }
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    lanes.write(step.outputs[i], found[i], step.op == opcode::cvt && step.types[0].is_signed());
  }
}

void emit_library_call(warp& lanes, const instruction& step) {
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    lanes.pass_operand(i, lanes.read(step.inputs[i], 64));
  }
  lanes.serve({.what = step.service}, lanes.active());
  if (!step.outputs.empty()) {
    lanes.write(step.outputs[0], lanes.service_result(64));
  }
}

/// Its inputs are the words of an `abi::matrix_request`, and then those of the fragments.
void emit_matrix(warp& lanes, const instruction& step) {
  constexpr auto request_words = std::tuple_size_v<abi::matrix_request_words>;
  constexpr auto word_bytes = sizeof(std::uint32_t);
  auto& out = lanes.out();
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    const auto word = lanes.read(step.inputs[i], 32);
    if (i < request_words) {
      out.store(word, out.offset(lanes.service_values(), i * word_bytes));
    } else {
      lanes.pass_operand(1 + i - request_words, word);
    }
  }
  lanes.serve({.what = abi::service::matrix}, lanes.active());
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    const auto row = out.offset(lanes.service_values(), i * word_bytes * abi::warp_size);
    lanes.write(step.outputs[i], out.load(out.lanes_type(32), row));
  }
}

/// All lanes name the same barrier.
value read_for_warp(warp& lanes, const ptx::operand& used) {
  return lanes.read(used, 32).lane(lanes.first_active());
}

value barrier_id(warp& lanes, const instruction& step) {
  return read_for_warp(lanes, step.inputs[0]) & (abi::barrier_count - 1);
}

void emit_barrier_name(warp& lanes, const instruction& step) {
  const auto put = [&](std::size_t member, const value& stored) {
    lanes.out().store(stored, lanes.warp_field(offsetof(abi::warp_state, barrier) + member));
  };
  put(offsetof(abi::named_barrier, id), barrier_id(lanes, step));
  put(offsetof(abi::named_barrier, threads), read_for_warp(lanes, step.inputs[1]));
}

value tally_address(warp& lanes, const instruction& step, std::size_t offset) {
  return lanes.out().offset(lanes.block_field(offset),
                            barrier_id(lanes, step) * sizeof(abi::tally));
}

void emit_barrier_vote(warp& lanes, const instruction& step) {
  auto& out = lanes.out();
  const auto count = [&](std::size_t member, const value& voters) {
    const auto total = tally_address(lanes, step, offsetof(abi::block_state, counting) + member);
    const auto added = intrinsic("llvm.ctpop", {voters & lanes.active()});
    out.store(out.load(added.type(), total) + added, total);
  };
  const auto votes = lanes.read(step.inputs[1], 1).to_mask();
  count(offsetof(abi::tally, in_favour), votes);
  count(offsetof(abi::tally, against), ~votes);
}

value barrier_result(warp& lanes, const instruction& step) {
  const auto count = [&](std::size_t member) {
    return lanes.out().load(
        lanes.out().integer_type(32),
        tally_address(lanes, step, offsetof(abi::block_state, counted) + member));
  };
  if (step.has("and")) {
    return equal(count(offsetof(abi::tally, against)), 0);
  }
  const auto in_favour = count(offsetof(abi::tally, in_favour));
  return step.has("or") ? nonzero(in_favour) : in_favour;
}

} // namespace

void emit_instruction(warp& lanes, const instruction& step) {
  switch (step.op) {
  case opcode::load: emit_load(lanes, step); break;
  case opcode::store: emit_store(lanes, step); break;
  case opcode::atomic: emit_atomic(lanes, step); break;
  case opcode::trap:
  case opcode::library_call: emit_library_call(lanes, step); break;
  case opcode::sleep: break; // Any duration from zero up is allowed, and the loop around it yields.
  case opcode::fence:
    // One thread runs a whole block, in order.
    if (!step.has("cta")) {
      lanes.out().fence(LLVMAtomicOrderingSequentiallyConsistent);
    }
    break;
  case opcode::barrier: emit_barrier_name(lanes, step); break;
  case opcode::barrier_vote: emit_barrier_vote(lanes, step); break;
  case opcode::barrier_result: lanes.write(step.outputs[0], barrier_result(lanes, step)); break;
  case opcode::matrix: emit_matrix(lanes, step); break;
  case opcode::activemask: lanes.write(step.outputs[0], lanes.active()); break;
  default: emit_computation(lanes, step);
  }
}

} // namespace gpubridge::gpu::cpu::codegen
