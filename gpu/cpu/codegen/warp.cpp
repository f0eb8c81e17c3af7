// A register that lives across a wait or across segments has its home in the warp's frame rather
// than being saved there: the optimiser keeps it in machine registers between waits, and a wait
// copies nothing. One that lives across blocks is a variable. Most live within one block and need
// no home at all, which spares the optimiser work that would grow with registers times blocks.

#include "gpu/cpu/codegen/warp.hpp"

#include <algorithm>
#include <bit>

namespace gpubridge::gpu::cpu::codegen {

using abi::block_state;
using abi::warp_state;
using ptx::operand;

value linear_value::expand() const {
  if (form.is_uniform()) {
    return base;
  }
  auto& out = base.owner();
  const auto lanes = base + out.lane_numbers(base.bits()) * form.stride;
  if (form.wrap_step == 0) {
    return lanes;
  }
  return select(below(last_unwrapped, out.lane_numbers(32)), lanes + form.wrap_step, lanes);
}

warp::warp(LLVMValueRef function, const kernel& code, const divergence& flow, frame_layout& frame,
           routine_table& routines)
    : out_(function, abi::lanes_of(flow.shapes().layout())), code_(&code), flow_(&flow),
      frame_(&frame), routines_(&routines), stopped_(out_.new_label()),
      place_(out_.constant(32, 0)) {
  auto* const start = out_.current();
  out_.continue_at(stopped_);
  LLVMBuildRet(out_.ref(), out_.constant(8, 0).ref());
  out_.continue_at(start);
}

warp::warp(LLVMValueRef function, const warp& caller)
    : warp(function, *caller.code_, *caller.flow_, *caller.frame_, *caller.routines_) {
  active_ = given_lanes();
}

void warp::enter(block_id id, const value& lanes) {
  block_ = id;
  active_ = lanes;
  calls_routines_ = code_->is_long() && !code_->blocks[id].in_short_loop;
  for (auto* const home : std::exchange(stored_slots_, {})) {
    home->last_store = nullptr;
  }
}

value warp::read(const operand& used, unsigned bits) {
  const auto whole =
      shapes().of(used).linear ? fetch_linear(used, bits).expand() : fetch(used, bits);
  return used.negated ? (~nonzero(whole)).resize(bits) : whole.resize(bits);
}

linear_value warp::read_linear(const operand& used, unsigned bits) {
  const auto form = shapes().of(used, bits);
  if (form.is_uniform() && shapes().of(used).is_uniform()) {
    return {form, read(used, bits)};
  }
  const auto whole = fetch_linear(used, bits);
  return {form, whole.base.resize(bits), whole.last_unwrapped};
}

void warp::write(const operand& target, const value& result, bool is_signed) {
  if (!target.is_register()) {
    return;
  }
  const auto bits = code_->register_bits[target.id];
  auto stored = result.resize(bits, is_signed);
  if (!shapes().of(target).linear) {
    stored = bits == 1 ? stored.to_mask() : stored.spread();
    if (flow_->must_blend(block_, target.id)) {
      const auto old = storage_of(target.id).contents.get();
      stored = bits == 1 ? (stored & active_) | (old & ~active_)
                         : select(active_.to_lanes(), stored, old);
    }
  }
  put(storage_of(target.id).contents, stored);
}

void warp::write_linear(const operand& target, const linear_value& result) {
  if (!target.is_register() || !shapes().of(target).linear) {
    write(target, result.expand());
    return;
  }
  write(target, result.base);
  if (result.form.wrap_step != 0) {
    put(storage_of(target.id).last_unwrapped, result.last_unwrapped);
  }
}

value warp::block_constant(std::size_t offset, LLVMTypeRef type) {
  return out_.load(type, block_field(offset), ir::access::constant);
}

value warp::holds_for_all(const value& predicate) const {
  return predicate.is_vector() ? equal(active_ & ~predicate.to_mask(), 0) : predicate;
}

void warp::pass_operand(std::size_t index, const value& operand) {
  out_.store(operand.spread(),
             out_.offset(service_values(), index * operand.bits() / 8 * abi::warp_size));
}

value warp::call_runtime(const abi::request& wanted, const value& lanes) {
  if (!place_.is(0)) {
    out_.store(place_, block_field(offsetof(block_state, place)));
  }
  const auto server = block_constant(offsetof(block_state, serve), out_.pointer_type());
  const auto request = out_.constant(64, std::bit_cast<std::uint64_t>(wanted));
  return out_.call(out_.integer_type(1), server,
                   {out_.parameter(0), out_.parameter(1), request, lanes});
}

void warp::serve(const abi::request& wanted, const value& lanes) {
  stop_unless(call_runtime(wanted, lanes));
}

void warp::give_up(const abi::request& wanted) {
  call_runtime(wanted, active_);
  out_.jump(stopped_);
}

void warp::poll() {
  const auto flag = block_constant(offsetof(block_state, stop), out_.pointer_type());
  stop_unless(equal(out_.load(out_.integer_type(8), flag, ir::access::signalling), 0));
}

std::vector<value> warp::emit_bulky(std::string name, const std::vector<value>& arguments,
                                    const routine_table::body& emit) {
  return calls_routines_ ? routines_->call(*this, std::move(name), arguments, emit)
                         : emit(*this, arguments);
}

/// Within a block, reads take the latest value and only the last store stays. LLVM could find that
/// out, but gives up in long blocks.
void warp::put(slot& home, const value& stored) {
  home.latest = stored;
  if (!home.address) {
    return;
  }
  if (home.last_store != nullptr) {
    LLVMInstructionEraseFromParent(home.last_store);
  } else {
    stored_slots_.push_back(&home);
  }
  out_.store(stored, home.address);
  home.last_store = LLVMGetLastInstruction(out_.current());
}

warp::storage& warp::storage_of(ptx::register_id reg) {
  using enum frame_layout::part;
  auto& home = registers_[reg];
  if (home.contents.type != nullptr) {
    return home;
  }
  const auto bits = code_->register_bits[reg];
  const auto form = shapes().of(operand::of_register(reg));
  if (form.linear) {
    home.contents = reserve(reg, contents, out_.integer_type(bits), std::max(bits / 8, 1U));
  } else {
    auto* const type = bits == 1 ? out_.integer_type(abi::warp_size) : out_.lanes_type(bits);
    home.contents =
        reserve(reg, contents, type, bits == 1 ? sizeof(abi::lane_mask) : bits * out_.width() / 8);
  }
  if (form.wrap_step != 0) {
    home.last_unwrapped = reserve(reg, last_unwrapped, out_.integer_type(32), 4);
  }
  return home;
}

warp::slot warp::reserve(ptx::register_id reg, frame_layout::part which, LLVMTypeRef type,
                         unsigned size_bytes) {
  if (const auto offset = frame_->offset_of(reg, which, size_bytes)) {
    return {type, frame_field(*offset)};
  }
  return {type, frame_->crosses_blocks(reg) ? out_.variable(type) : value()};
}

value warp::load_lanes(ptx::register_id reg) {
  const auto contents = storage_of(reg).contents.get();
  return code_->register_bits[reg] == 1 ? contents.to_lanes() : contents;
}

linear_value warp::fetch_linear(const operand& used, unsigned bits) {
  linear_value found{shapes().of(used), fetch(used, bits)};
  if (found.form.wrap_step != 0) {
    found.last_unwrapped = storage_of(used.id).last_unwrapped.get();
  }
  return found;
}

value warp::fetch(const operand& used, unsigned bits) {
  switch (used.is) {
  case operand::form::reg:
    return shapes().of(used).linear ? storage_of(used.id).contents.get() : load_lanes(used.id);
  case operand::form::special: return fetch_special(used);
  case operand::form::image_offset:
    return block_constant(offsetof(block_state, variables_address), out_.integer_type(64)) +
           used.value;
  default:
    return bits == 1 ? out_.constant(1, used.value != 0 ? 1 : 0)
                     : out_.constant(bits, used.bits_as({.bits = bits}));
  }
}

value warp::fetch_special(const operand& used) {
  using enum ptx::special;
  auto* const word = out_.integer_type(32);
  const auto axis = static_cast<std::size_t>(used.value) * sizeof(std::uint32_t);
  const auto own_bit = 1 << out_.lane_numbers(32);
  switch (static_cast<ptx::special>(used.id)) {
  case tid: {
    const auto ids = out_.load(shapes().of(used).linear ? word : out_.lanes_type(32),
                               warp_field(offsetof(warp_state, thread) + axis * abi::warp_size),
                               ir::access::constant);
    return shapes().layout() == abi::warp_layout::single && axis == 0 ? ids + given_lanes() : ids;
  }
  case ntid: return block_constant(offsetof(block_state, block_size) + axis, word);
  case ctaid: return block_constant(offsetof(block_state, block_index) + axis, word);
  case nctaid: return block_constant(offsetof(block_state, grid_size) + axis, word);
  case dynamic_shared_size:
    return block_constant(offsetof(block_state, dynamic_shared_bytes), word);
  case clock:
    serve({.what = abi::service::clock}, active_);
    return out_.load(out_.integer_type(64), service_values());
  case grid_workspace: return block_constant(offsetof(block_state, grid_workspace) + axis, word);
  case laneid: return out_.constant(32, 0);
  case warpid:
    return out_.load(word, warp_field(offsetof(warp_state, index)), ir::access::constant);
  case lanemask_eq: return own_bit;
  case lanemask_lt: return own_bit - 1;
  case lanemask_le: return own_bit | (own_bit - 1);
  case lanemask_gt: return ~(own_bit | (own_bit - 1));
  case lanemask_ge: return ~(own_bit - 1);
  }
  return {};
}

} // namespace gpubridge::gpu::cpu::codegen
