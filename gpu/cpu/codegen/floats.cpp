
#include <cmath>

#include "gpu/cpu/codegen/instructions.hpp"
#include "gpu/cpu/codegen/rounding.hpp"

namespace gpubridge::gpu::cpu::codegen {
namespace {

using abi::operation;
using abi::rounding;
using ptx::instruction;
using ptx::opcode;

/// An operation that is rounded once, on operands of one floating-point type.
struct formula {
  operation action;
  std::vector<value> terms;
};

formula formula_of(opcode op, const std::vector<value>& x) {
  switch (op) {
  case opcode::add: return {operation::add, x};
  case opcode::sub: return {operation::add, {x[0], -x[1]}};
  case opcode::mul: return {operation::multiply, x};
  case opcode::mad: return {operation::multiply_add, x};
  case opcode::div: return {operation::divide, x};
  case opcode::rcp: return {operation::divide, {x[0].real(1), x[0]}};
  default: return {operation::square_root, x};
  }
}

value to_nearest(const formula& wanted) {
  const auto& x = wanted.terms;
  switch (wanted.action) {
  case operation::add: return x[0] + x[1];
  case operation::multiply: return x[0] * x[1];
  case operation::multiply_add: return intrinsic("llvm.fma", {x[0], x[1], x[2]});
  case operation::divide: return x[0] / x[1];
  default: return intrinsic("llvm.sqrt", {x[0]});
  }
}

/// For floats. Their product is exact as a double, and their quotient or root as a double is a
/// float only where it is exact.
exact in_doubles(formula wanted, rounding mode) {
  auto& x = wanted.terms;
  for (auto& term : x) {
    term = term.resize_real(64);
  }
  if (wanted.action != operation::add && wanted.action != operation::multiply_add) {
    return {to_nearest(wanted)};
  }
  const auto first = wanted.action == operation::add ? x[0] : x[0] * x[1];
  auto sum = exact_sum(first, x.back());
  if (mode == rounding::down) {
    // Terms that cancel give a negative zero here.
    const auto sign = (first.as_bits() | x.back().as_bits()) & sign_bit(ptx::f64);
    sum.nearest = select(compare(LLVMRealOEQ, sum.nearest, 0), sign.as_real(), sum.nearest);
  }
  return sum;
}

std::optional<double> constant_of(const value& term) {
  LLVMBool is_inexact = 0;
  return LLVMIsAConstantFP(term.ref()) != nullptr
             ? std::optional(LLVMConstRealGetDouble(term.ref(), &is_inexact))
             : std::nullopt;
}

/// Adding 2^23 or more is how the math library rounds a product to a whole number.
bool rounds_to_whole(const formula& wanted) {
  if (wanted.action != operation::multiply_add) {
    return false;
  }
  const auto factor = constant_of(wanted.terms[1]);
  const auto addend = constant_of(wanted.terms[2]);
  return factor && addend && *factor == std::trunc(*factor) && std::abs(*addend) >= 0x1p23;
}

/// A sum that stays near its addend differs from it exactly, so one more `fma` finds its error
/// without doubles. With a whole factor that error cannot vanish.
value round_near_addend(warp& lanes, const formula& wanted, rounding mode) {
  const auto& x = wanted.terms;
  const auto sum = to_nearest(wanted);
  const auto lost = x[2] - sum;
  const auto is_near = compare(LLVMRealOLT, intrinsic("llvm.fabs", {lost}),
                               lost.real(std::abs(*constant_of(x[2])) / 2));
  const auto residue = intrinsic("llvm.fma", {x[0], x[1], lost});
  return with_fallback(lanes, is_near, round_to(ptx::f32, {sum, residue}, mode),
                       [&] { return compute_in_runtime(lanes, wanted.action, x, mode).as_bits(); });
}

value arithmetic(warp& lanes, const instruction& step, ptx::type format,
                 const std::vector<value>& x) {
  const auto wanted = formula_of(step.op, x);
  const auto mode = rounding_of(step);
  // A float has enough bits that rounding twice harms no 16-bit sum or product.
  if (mode == rounding::nearest && (format.bits > 16 || step.op != opcode::mad)) {
    return round_to(format, {to_nearest(wanted)}, mode);
  }
  if (format.bits == 64) {
    return compute_in_runtime(lanes, wanted.action, wanted.terms, mode).as_bits();
  }
  return format == ptx::f32 && rounds_to_whole(wanted)
             ? round_near_addend(lanes, wanted, mode)
             : round_to(format, in_doubles(wanted, mode), mode);
}

/// A number beats a NaN unless `.NaN` says otherwise, and -0 is less than +0.
value extreme_of_two(const instruction& step, ptx::type format, const value& a, const value& b) {
  const bool least = step.op == opcode::min;
  const auto x = to_real(step, format, a);
  const auto y = to_real(step, format, b);
  const auto first_wins = compare(least ? LLVMRealOLT : LLVMRealOGT, x, y) | is_nan(y);
  const auto winner =
      select(compare(LLVMRealOEQ, x, y), least ? a | b : a & b, select(first_wins, a, b));
  const auto undefined = step.has("NaN") ? is_nan(x) | is_nan(y) : is_nan(x) & is_nan(y);
  return select(undefined, sign_bit(format) - 1, winner);
}

value extreme(const instruction& step, ptx::type format, const std::vector<value>& bits) {
  const auto sign = sign_bit(format);
  const auto term = [&](std::size_t i) { return step.has("abs") ? bits[i] & ~sign : bits[i]; };
  auto found = term(0);
  for (std::size_t i = 1; i < bits.size(); ++i) {
    found = extreme_of_two(step, format, found, term(i));
  }
  return step.has("xorsign") ? select(below(infinity_bits(format), found), found,
                                      found | ((bits[0] ^ bits[1]) & sign))
                             : found;
}

value approximation(warp& lanes, const instruction& step, const value& x) {
  return lanes.emit_bulky(std::string(step.name()), {x}, [&](warp& inner, const results& given) {
    return results{approximate(inner, step.op, given[0])};
  })[0];
}

value compute_element(warp& lanes, const instruction& step, const std::vector<value>& bits) {
  const auto format = step.types[0].element();
  const auto sign = sign_bit(format);
  std::vector<value> x;
  x.reserve(bits.size());
  for (const auto& each : bits) {
    x.push_back(to_real(step, format, each));
  }
  if (step.op == opcode::div && step.has("approx")) {
    // A GPU multiplies by the reciprocal, which is zero here.
    const auto is_huge = compare(LLVMRealOGT, intrinsic("llvm.fabs", {x[1]}), x[1].real(0x1p126));
    x[1] = select(is_huge, x[1] * x[1].real(INFINITY), x[1]);
  }
  switch (step.op) {
  case opcode::abs: return bits[0] & ~sign;
  case opcode::neg: return bits[0] ^ sign;
  case opcode::copysign: return (bits[0] & sign) | (bits[1] & ~sign);
  case opcode::min:
  case opcode::max: return extreme(step, format, bits);
  default:
    return step.op >= opcode::rsqrt
               ? round_to(format, {approximation(lanes, step, x[0])}, rounding::nearest)
               : arithmetic(lanes, step, format, x);
  }
}

} // namespace

value compute_in_runtime(warp& lanes, operation action, const std::vector<value>& terms,
                         rounding mode) {
  bool varies = false;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    varies |= terms[i].is_vector();
    lanes.pass_operand(i, terms[i]);
  }
  const auto size_bytes = static_cast<std::uint8_t>(terms[0].bits() / 8);
  lanes.serve(
      {.what = abi::service::compute, .element_bytes = size_bytes, .action = action, .mode = mode},
      varies ? lanes.active() : lanes.out().constant(32, 1));
  const auto found = lanes.service_result(terms[0].bits()).as_real();
  return varies ? found : found.lane(0);
}

value with_fallback(warp& lanes, const value& suits, const value& usual,
                    const std::function<value()>& general) {
  auto& out = lanes.out();
  ir::junction paths(out);
  auto* const rare = out.new_label();
  out.expect(lanes.holds_for_all(suits), rare);
  paths.arrive({usual});
  out.continue_at(rare);
  paths.arrive({general()});
  return paths.join()[0];
}

value compute_float(const instruction& step, const operands& in) {
  const auto type = step.types[0];
  const auto format = type.element();
  const auto element_at = [&](unsigned shift) {
    std::vector<value> bits(step.inputs.size());
    for (std::size_t i = 0; i < bits.size(); ++i) {
      // A second type is that of all inputs but the last.
      if (const auto narrow = step.types[1]; narrow.bits > 0 && i + 1 < bits.size()) {
        bits[i] =
            round_to(format, {to_real(step, narrow, in.at(i, narrow.bits))}, rounding::nearest);
      } else {
        bits[i] = (shift > 0 ? in[i] >> shift : in[i]).resize(format.bits);
      }
    }
    return finish(step, format, compute_element(in.lanes(), step, bits)).resize(type.bits);
  };
  const auto low = element_at(0);
  return type.paired ? low | element_at(format.bits) << format.bits : low;
}

} // namespace gpubridge::gpu::cpu::codegen
