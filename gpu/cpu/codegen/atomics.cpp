// No other thread of the host runs a block, so an atomic in its shared memory is a plain load and
// store for each lane. In global memory the locked instruction costs more than a call to the
// runtime.

#include <algorithm>

#include "gpu/cpu/codegen/access_site.hpp"
#include "gpu/cpu/codegen/instructions.hpp"

namespace gpubridge::gpu::cpu::codegen {
namespace {

using abi::operation;
using ptx::instruction;

abi::number number_of(ptx::type type) {
  if (type.kind == ptx::category::bfloat) {
    return abi::number::bfloat;
  }
  if (type.is_float()) {
    return type.element().bits == 16 ? abi::number::half : abi::number::floating;
  }
  return type.is_signed() ? abi::number::signed_integer : abi::number::unsigned_integer;
}

bool is_done_inline(const instruction& step, const abi::request& how) {
  return step.where == abi::space::shared && how.kind <= abi::number::floating &&
         how.action <= operation::bit_xor;
}

value combine(const abi::request& how, const value& old, const value& operand) {
  const bool is_signed = how.kind == abi::number::signed_integer;
  switch (how.action) {
  case operation::add:
    return how.kind == abi::number::floating ? (old.as_real() + operand.as_real()).as_bits()
                                             : old + operand;
  case operation::min: return intrinsic(is_signed ? "llvm.smin" : "llvm.umin", {old, operand});
  case operation::max: return intrinsic(is_signed ? "llvm.smax" : "llvm.umax", {old, operand});
  case operation::bit_and: return old & operand;
  case operation::bit_or: return old | operand;
  default: return old ^ operand;
  }
}

/// Leaves the old values where the runtime would, if anything reads them.
void update_inline(warp& lanes, const instruction& step, const abi::request& how,
                   const location& at, const value& operand) {
  auto& out = lanes.out();
  auto* const type = out.integer_type(operand.bits());
  if (operand.is_vector()) {
    out.store(operand, lanes.service_values());
  }
  for_each_address(lanes, at.start, at.offset, [&](const value& lane, const value& address) {
    const auto held = out.offset(lanes.service_values(), lane * (operand.bits() / 8));
    const auto old = out.load(type, address);
    out.store(combine(how, old, operand.is_vector() ? out.load(type, held) : operand), address);
    if (!step.outputs.empty()) {
      out.store(old, held);
    }
  });
}

results update(warp& lanes, const instruction& step, const access_site& site,
               const std::vector<value>& data) {
  const auto how = request_to_combine(abi::service::atomic, step);
  ir::junction paths(lanes.out());
  if (is_done_inline(step, how) && !site.must_serve()) {
    const auto at = site.check();
    update_inline(lanes, step, how, at, data[0]);
    paths.arrive();
    lanes.out().continue_at(at.otherwise);
  }
  for (std::size_t i = 0; i < data.size(); ++i) {
    lanes.pass_operand(i, data[i]);
  }
  site.serve(how);
  paths.arrive();
  paths.join();
  const auto old = lanes.service_result(data[0].bits());
  return {lanes.shapes().of_result(step).is_uniform() ? old.lane(lanes.first_active()) : old};
}

} // namespace

/// A vector is atomic only element by element.
void emit_atomic(warp& lanes, const instruction& step) {
  const auto bits = step.types[0].bits;
  auto element = step;
  std::vector<value> found;
  for (unsigned i = 0; i < step.vector_size(); ++i, element.offset += bits / 8) {
    std::vector data{lanes.read(step.inputs[1 + i], bits)};
    if (step.has("cas")) {
      data.push_back(lanes.read(step.inputs[2], bits));
    }
    found.push_back(access_site(lanes, element, 1).emit(data, update)[0]);
  }
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    lanes.write(step.outputs[i], found[i]);
  }
}

abi::request request_to_combine(abi::service what, const instruction& step) {
  using enum abi::operation;
  static constexpr std::pair<std::string_view, abi::operation> actions[] = {
      {"add", add},       {"min", min},
      {"max", max},       {"and", bit_and},
      {"or", bit_or},     {"xor", bit_xor},
      {"inc", increment}, {"dec", decrement},
      {"exch", exchange}, {"cas", compare_exchange}};
  const auto* const named =
      std::ranges::find_if(actions, [&](const auto& entry) { return step.has(entry.first); });
  return {.what = what, .kind = number_of(step.types[0]), .action = named->second};
}

} // namespace gpubridge::gpu::cpu::codegen
