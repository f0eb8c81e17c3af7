#include "gpu/cpu/codegen/instructions.hpp"

namespace gpubridge::gpu::cpu::codegen {
namespace {

using ptx::instruction;
using ptx::opcode;

value product(const instruction& step, const operands& in) {
  const auto type = step.types[0];
  if (step.has("lo")) {
    return in[0] * in[1];
  }
  const auto wide = [&](std::size_t i) { return in[i].resize(2 * type.bits, type.is_signed()); };
  const auto whole = wide(0) * wide(1);
  return step.has("wide") ? whole : (whole >> type.bits).resize(type.bits);
}

value product_of_24_bits(const instruction& step, const operands& in) {
  const auto factor = [&](std::size_t i) {
    const auto at_top = in[i].resize(64) << 40;
    return binary(step.types[0].is_signed() ? LLVMAShr : LLVMLShr, at_top, 40);
  };
  return (factor(0) * factor(1) >> (step.has("hi") ? 16 : 0)).resize(32);
}

/// `a + b` or `a - b`, with the carry flag going in and coming out as the instruction says.
/// A GPU subtracts by adding the complement, so its flag is then set if nothing is borrowed.
results accumulate(const instruction& step, const operands& in, const value& a, const value& b) {
  const bool subtracts = step.op == opcode::sub;
  if (step.has("sat")) {
    return {intrinsic(subtracts ? "llvm.ssub.sat" : "llvm.sadd.sat", {a, b})};
  }
  const auto apply = [&](const value& x, const value& y) { return subtracts ? x - y : x + y; };
  const auto carries = [&](const value& x, const value& y) { return below(subtracts ? x : ~x, y); };
  const auto flag = [&](const value& carried) { return subtracts ? ~carried : carried; };
  const auto first = apply(a, b);
  if (!step.name().ends_with('c')) {
    return step.has("cc") ? results{first, flag(carries(a, b))} : results{first};
  }
  const auto carry = flag(in.at(step.inputs.size() - 1, 1)).resize(a.bits());
  return {apply(first, carry), flag(carries(a, b) | carries(first, carry))};
}

value quotient(const value& a, const value& b, bool is_signed) {
  if (a.bits() == 64 || b.is_constant() || !(a.is_vector() || b.is_vector())) {
    return binary(is_signed ? LLVMSDiv : LLVMUDiv, a, b);
  }
  // Processors divide vectors of doubles but not of integers, and 53 bits leave no doubt here.
  auto& out = a.owner();
  const auto real = [&](const value& x) {
    return x.cast(is_signed ? LLVMSIToFP : LLVMUIToFP, out.real_type(64));
  };
  return (real(a) / real(b)).cast(is_signed ? LLVMFPToSI : LLVMFPToUI, out.integer_type(a.bits()));
}

/// Neither a zero divisor nor an overflow traps on a GPU. The former gives all ones.
value divide(const instruction& step, const operands& in) {
  const bool is_signed = step.types[0].is_signed();
  const auto a = in[0];
  const auto b = in[1];
  const auto by_zero = equal(b, 0);
  const auto negates = is_signed ? equal(b, -1) : a.owner().constant(1, 0);
  const auto whole = select(negates, -a, quotient(a, select(by_zero | negates, 1, b), is_signed));
  return select(by_zero, -1, step.op == opcode::div ? whole : a - whole * b);
}

value dot_product(const instruction& step, const operands& in) {
  const unsigned terms = step.name() == "dp4a" ? 4 : 2;
  const unsigned first_byte = step.has("hi") ? 2 : 0;
  const auto part = [&](std::size_t i, unsigned index, unsigned bits) {
    return (in[i] >> index * bits).resize(bits).resize(32, step.types[i].is_signed());
  };
  auto sum = in[2];
  for (unsigned i = 0; i < terms; ++i) {
    sum = sum + part(0, i, 32 / terms) * part(1, first_byte + i, 8);
  }
  return sum;
}

value extreme(const instruction& step, opcode which, const value& a, const value& b) {
  constexpr std::string_view names[2][2] = {{"llvm.umin", "llvm.umax"}, {"llvm.smin", "llvm.smax"}};
  const auto found =
      intrinsic(names[step.types[0].is_signed() ? 1 : 0][which == opcode::max ? 1 : 0], {a, b});
  return step.has("relu") ? intrinsic("llvm.smax", {found, 0}) : found;
}

value compute_pair(const instruction& step, const operands& in) {
  const auto half = [&](unsigned shift) {
    const auto a = (in[0] >> shift).resize(16);
    const auto b = (in[1] >> shift).resize(16);
    return (step.op == opcode::add ? a + b : extreme(step, step.op, a, b)).resize(32) << shift;
  };
  return half(0) | half(16);
}

} // namespace

results compute_integer(const instruction& step, const operands& in) {
  if (step.types[0].paired) {
    return {compute_pair(step, in)};
  }
  const auto least = [&] { return extreme(step, opcode::min, in[0], in[1]); };
  const auto most = [&] { return extreme(step, opcode::max, in[0], in[1]); };
  switch (step.op) {
  case opcode::add:
  case opcode::sub: return accumulate(step, in, in[0], in[1]);
  case opcode::mul: return {product(step, in)};
  case opcode::mad: {
    const auto multiplied = product(step, in);
    return accumulate(step, in, multiplied, in.at(2, multiplied.bits()));
  }
  case opcode::mul24: return {product_of_24_bits(step, in)};
  case opcode::mad24: return accumulate(step, in, product_of_24_bits(step, in), in[2]);
  case opcode::sad: return {most() - least() + in[2]};
  case opcode::div:
  case opcode::rem: return {divide(step, in)};
  case opcode::abs: return {intrinsic("llvm.abs", {in[0]})};
  case opcode::neg: return {-in[0]};
  case opcode::min: return {least()};
  case opcode::max: return {most()};
  default: return {dot_product(step, in)};
  }
}

} // namespace gpubridge::gpu::cpu::codegen
