#include "gpu/cpu/passes/shapes.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace gpubridge::gpu::cpu {
namespace {

using ptx::instruction;
using ptx::opcode;
using ptx::operand;

constexpr shape uniform{};

// Strides are computed modulo 2^64, like the values themselves.
std::int64_t times(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
}

std::int64_t plus(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
}

unsigned zero_bits_of(std::uint64_t number) {
  return static_cast<unsigned>(std::countr_zero(number));
}

unsigned width_of(std::uint64_t number) {
  return 64 - static_cast<unsigned>(std::countl_zero(number));
}

std::int64_t constant_of(const operand& used, ptx::type as) {
  if (as.bits == 64) {
    return used.value;
  }
  return as.is_signed() ? std::int64_t{static_cast<std::int32_t>(used.value)}
                        : std::int64_t{static_cast<std::uint32_t>(used.value)};
}

shape truncated(shape value, unsigned bits) {
  if (value.is_uniform() || !value.linear || bits == 64) {
    return value;
  }
  return bits == 32 ? shape{true, static_cast<std::int32_t>(value.stride), 0, value.zero_bits}
                    : varying;
}

shape scaled(shape value, std::int64_t factor) {
  if (!value.linear) {
    return varying;
  }
  return {true, times(value.stride, factor), times(value.wrap_step, factor),
          std::min(value.zero_bits + zero_bits_of(factor), 64U)};
}

shape sum(shape a, shape b) {
  if (!a.linear || !b.linear || (a.wrap_step != 0 && b.wrap_step != 0)) {
    return varying;
  }
  return {true, plus(a.stride, b.stride), a.wrap_step | b.wrap_step,
          std::min(a.zero_bits, b.zero_bits)};
}

/// Whether shapes other than uniform and varying are tracked through the instruction.
bool is_index_arithmetic(const instruction& step) {
  const auto is_index = [](ptx::type type) {
    return !type.is_float() && !type.paired && (type.bits == 32 || type.bits == 64);
  };
  return is_index(step.types[0]) && (step.op != opcode::cvt || is_index(step.types[1])) &&
         step.outputs.size() == 1 && !step.has("sat") && !step.name().ends_with('c');
}

} // namespace

shape_table::shape_table(const kernel& code, abi::warp_layout layout)
    : code_(&code), layout_(layout), registers_(code.register_bits.size()) {}

shape shape_table::of(const operand& used) const {
  switch (used.is) {
  case operand::form::reg: return registers_[used.id].value_or(shape{.zero_bits = 64});
  case operand::form::immediate: return {.zero_bits = used.negated ? 0 : zero_bits_of(used.value)};
  case operand::form::special: return of_special(used);
  default: return uniform;
  }
}

shape shape_table::of(const operand& used, unsigned bits) const {
  const auto whole = of(used);
  const auto own_bits = used.is_register() ? code_->register_bits[used.id] : 32;
  return whole.is_uniform() || (own_bits >= bits && !used.negated) ? truncated(whole, bits)
                                                                   : varying;
}

shape shape_table::of_special(const operand& used) const {
  const shape counting{.stride = 1, .zero_bits = zero_bits_of(abi::lanes_of(layout_))};
  const auto which = static_cast<ptx::special>(used.id);
  if (which == ptx::special::tid) {
    const bool counts = layout_ != abi::warp_layout::single && used.value == 0;
    return layout_ == abi::warp_layout::packed ? varying : counts ? counting : uniform;
  }
  if (which == ptx::special::laneid) {
    return counting;
  }
  return which >= ptx::special::lanemask_eq ? varying : uniform;
}

shape shape_table::of_result(const instruction& step) const {
  if (step.is_collective()) {
    return of_collective(step);
  }
  const bool private_memory = step.where == ptx::space::local ||
                              (step.where == ptx::space::generic && code_->exposes_local_memory);
  if (layout_ == abi::warp_layout::single && step.op == opcode::atomic) {
    return uniform;
  }
  if (step.op == opcode::atomic || step.op == opcode::library_call || step.op == opcode::matrix ||
      (step.op == opcode::load && private_memory)) {
    return varying;
  }
  const bool all_uniform = std::ranges::all_of(
      step.inputs, [&](const operand& input) { return of(input).is_uniform(); });
  if (!is_index_arithmetic(step)) {
    return all_uniform ? uniform : varying;
  }
  const auto bits = step.has("wide") ? 64 : step.types[0].bits;
  const auto found = truncated(of_integer_result(step), bits);
  const auto& output = step.outputs[0];
  const bool fits =
      found.is_uniform() || !output.is_register() || code_->register_bits[output.id] == bits;
  if (found.linear && fits) {
    return found;
  }
  return all_uniform ? uniform : varying;
}

shape shape_table::of_integer_result(const instruction& step) const {
  const auto type = step.types[0];
  const auto input = [&](std::size_t i) { return of(step.inputs[i], type.bits); };
  const auto constant = step.inputs.size() > 1 && step.inputs[1].is_immediate()
                            ? std::optional<std::uint64_t>(constant_of(step.inputs[1], type))
                            : std::nullopt;
  const bool by_power_of_two = constant && std::has_single_bit(*constant) && !type.is_signed();
  switch (step.op) {
  case opcode::mov: return step.inputs.size() == 1 ? input(0) : varying;
  case opcode::cvt: {
    const auto source = of(step.inputs[0], step.types[1].bits);
    return type.bits > step.types[1].bits ? widened(source) : source;
  }
  case opcode::add: return sum(input(0), input(1));
  case opcode::sub: return sum(input(0), scaled(input(1), -1));
  case opcode::neg: return scaled(input(0), -1);
  case opcode::mul: return of_product(step);
  case opcode::mad:
    return sum(of_product(step), of(step.inputs[2], step.has("wide") ? 64 : type.bits));
  case opcode::shl:
    return constant && *constant < type.bits ? scaled(input(0), std::int64_t{1} << *constant)
                                             : varying;
  case opcode::shr:
    return constant && *constant < type.bits ? shifted_right(input(0), *constant) : varying;
  case opcode::div:
    return by_power_of_two ? shifted_right(input(0), zero_bits_of(*constant)) : varying;
  case opcode::rem: return by_power_of_two ? masked(input(0), *constant - 1) : varying;
  case opcode::bit_and: return constant ? masked(input(0), *constant) : varying;
  case opcode::bit_or:
  case opcode::bit_xor: return of_bitwise(step);
  case opcode::setp: return of_comparison(step);
  default: return varying;
  }
}

shape shape_table::of_product(const instruction& step) const {
  const auto type = step.types[0];
  if (step.has("hi")) {
    return varying;
  }
  const auto factor = [&](std::size_t i) {
    const auto narrow = of(step.inputs[i], type.bits);
    return step.has("wide") ? widened(narrow) : narrow;
  };
  for (const std::size_t i : {0, 1}) {
    if (step.inputs[i].is_immediate() && !step.inputs[i].negated) {
      return scaled(factor(1 - i), constant_of(step.inputs[i], type));
    }
  }
  const auto a = factor(0);
  const auto b = factor(1);
  return a.is_uniform() && b.is_uniform()
             ? shape{.zero_bits = std::min(a.zero_bits + b.zero_bits, 64U)}
             : varying;
}

/// Compilers write `or` for a sum of values that share no bits.
shape shape_table::of_bitwise(const instruction& step) const {
  for (const std::size_t i : {0, 1}) {
    auto value = of(step.inputs[i], step.types[0].bits);
    const auto& other = step.inputs[1 - i];
    const auto other_shape = of(other, step.types[0].bits);
    const auto field = lane_bits(value);
    if (field && other_shape.is_uniform() &&
        (other_shape.zero_bits >= width_of(*field) ||
         (other.is_immediate() && (other.value & *field) == 0))) {
      value.zero_bits = std::min(value.zero_bits, other_shape.zero_bits);
      return value;
    }
  }
  return varying;
}

/// A bound that falls between warps, as in `threadIdx.x < 32`, gives all lanes the same answer.
shape shape_table::of_comparison(const instruction& step) const {
  const auto field = lane_bits(of(step.inputs[0], step.types[0].bits));
  const auto& bound = step.inputs[1];
  if (!field || !bound.is_immediate() || step.inputs.size() > 2) {
    return varying;
  }
  const bool excludes = step.has("lt") || step.has("ge") || step.has("lo") || step.has("hs");
  const bool includes = step.has("le") || step.has("gt") || step.has("ls") || step.has("hi");
  const auto first_above = plus(bound.value, includes ? 1 : 0);
  return (excludes || includes) && zero_bits_of(first_above) >= width_of(*field) ? uniform
                                                                                 : varying;
}

shape shape_table::of_collective(const instruction& step) const {
  const auto& inputs = step.inputs;
  if (step.op == opcode::vote || step.op == opcode::redux) {
    return of(inputs.back()).is_uniform() ? uniform : varying;
  }
  const bool broadcasts = step.op == opcode::shfl && step.has("idx") &&
                          of(inputs[1]).is_uniform() && inputs[2].is_immediate() &&
                          inputs[2].value == abi::warp_size - 1;
  return broadcasts ? uniform : varying;
}

shape shape_table::widened(shape narrow) const {
  constexpr std::int64_t max_stride = 1 << 24; // Keeps a warp from wrapping twice.
  if (!narrow.linear || narrow.stride > max_stride || narrow.stride < -max_stride) {
    return varying;
  }
  if (!lane_bits(narrow)) {
    narrow.wrap_step = (narrow.stride > 0 ? -1 : 1) * (std::int64_t{1} << 32);
  }
  return narrow;
}

shape shape_table::masked(shape value, std::uint64_t mask) const {
  const auto field = lane_bits(value);
  if (!field || ((mask & *field) != 0 && (mask & *field) != *field)) {
    return varying;
  }
  const auto surviving = value.zero_bits < 64 ? mask >> value.zero_bits << value.zero_bits : 0;
  return {.stride = (mask & *field) != 0 ? value.stride : 0, .zero_bits = zero_bits_of(surviving)};
}

shape shape_table::shifted_right(shape value, std::uint64_t count) const {
  const auto field = lane_bits(value);
  if (!field || (count < width_of(*field) && count > zero_bits_of(*field))) {
    return varying;
  }
  return {.stride = value.stride >> count,
          .zero_bits = value.zero_bits - std::min(value.zero_bits, static_cast<unsigned>(count))};
}

std::optional<std::uint64_t> shape_table::lane_bits(shape value) const {
  constexpr std::uint64_t max_stride = 1 << 24; // Keeps the field clear of the sign bit.
  const auto stride = static_cast<std::uint64_t>(value.stride);
  const auto field = stride * (abi::lanes_of(layout_) - 1);
  const bool aligned = value.linear && value.wrap_step == 0 && std::popcount(stride) <= 1 &&
                       stride <= max_stride && value.zero_bits >= width_of(field);
  return aligned ? std::optional(field) : std::nullopt;
}

bool shape_table::admit(ptx::register_id reg, shape added) {
  auto& held = registers_[reg];
  if (held) {
    const bool alike = held->linear && added.linear && held->stride == added.stride &&
                       held->wrap_step == added.wrap_step;
    added.zero_bits = std::min(added.zero_bits, held->zero_bits);
    added = alike ? added : varying;
  }
  return std::exchange(held, added) != added;
}

} // namespace gpubridge::gpu::cpu
