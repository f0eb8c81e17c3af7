#pragma once

#include <cstddef>
#include <unordered_map>

#include "gpu/cpu/codegen/frame_layout.hpp"
#include "gpu/cpu/codegen/ir.hpp"
#include "gpu/cpu/codegen/routines.hpp"
#include "gpu/cpu/passes/divergence.hpp"

namespace gpubridge::gpu::cpu::codegen {

using ir::intrinsic;
using ir::value;

/// A value whose shape is linear.
struct linear_value {
  shape form;
  value base;
  /// Set where the shape has a `wrap_step`.
  value last_unwrapped{};

  /// A scalar if it is uniform, and otherwise each lane's value.
  value expand() const;
};

/// The warp that a function under construction runs: its registers, its active lanes and its way
/// to the runtime.
class warp {
public:
  warp(LLVMValueRef function, const kernel& code, const divergence& flow, frame_layout& frame,
       routine_table& routines);
  /// For a routine that `caller` calls.
  warp(LLVMValueRef function, const warp& caller);

  ir::builder& out() { return out_; }
  const kernel& code() const { return *code_; }
  const shape_table& shapes() const { return flow_->shapes(); }
  /// The function's last argument: its lanes, or in the layout `single`, the number of the one.
  value given_lanes() { return out_.parameter(4); }

  /// What is emitted from here on belongs to this block, and runs for these lanes.
  void enter(block_id id, const value& lanes);
  /// An `abi::lane_mask`, never zero.
  const value& active() const { return active_; }
  value is_whole() const { return equal(active_, ~0U >> (abi::warp_size - out_.width())); }
  value first_active() const { return intrinsic("llvm.cttz", {active_}); }
  value last_active() const { return abi::warp_size - 1 - intrinsic("llvm.ctlz", {active_}); }
  /// Whether a predicate holds for every active lane.
  value holds_for_all(const value& predicate) const;
  /// Faults from here on name this source line.
  void set_place(const value& place) { place_ = place; }
  const value& place() const { return place_; }

  /// An integer: a scalar if the operand is uniform, and otherwise one for each lane.
  value read(const ptx::operand& used, unsigned bits);
  /// The operand's shape must be linear at this width.
  linear_value read_linear(const ptx::operand& used, unsigned bits);
  /// A result that is narrower than its register is extended.
  void write(const ptx::operand& target, const value& result, bool is_signed = false);
  void write_linear(const ptx::operand& target, const linear_value& result);

  /// The address of a member of `abi::block_state` or `abi::warp_state`.
  value block_field(std::size_t offset) { return out_.offset(out_.parameter(0), offset); }
  value warp_field(std::size_t offset) { return out_.offset(out_.parameter(1), offset); }
  value frame_field(std::uint64_t offset) { return out_.fixed_offset(out_.parameter(2), offset); }
  /// A member of `abi::block_state` that stays as it is while the block runs.
  value block_constant(std::size_t offset, LLVMTypeRef type);
  value service_values() { return block_field(offsetof(abi::block_state, values)); }
  /// Operand `index` of a service is a row of its values, and its result replaces the first.
  void pass_operand(std::size_t index, const value& operand);
  value service_result(unsigned bits) { return out_.load(out_.lanes_type(bits), service_values()); }

  /// Calls the runtime, and leaves the function if that fails.
  void serve(const abi::request& wanted, const value& lanes);
  /// Calls the runtime for the active lanes to have a fault recorded, and leaves the function.
  void give_up(const abi::request& wanted);
  /// Leaves the function if the launch was told to stop.
  void poll();
  void stop_unless(const value& all_is_well) { out_.expect(all_is_well, stopped_); }

  /// Whether bulky sequences are calls of routines here.
  bool calls_routines() const { return calls_routines_; }
  /// Emits such a sequence, in place or as `routine_table::call` does.
  std::vector<value> emit_bulky(std::string name, const std::vector<value>& arguments,
                                const routine_table::body& emit);

private:
  /// Holds a value in memory, or else just remembers the latest.
  struct slot {
    LLVMTypeRef type = nullptr;
    value address{};
    value latest{};
    /// What stored `latest`, since the last `enter`; else null.
    LLVMValueRef last_store = nullptr;

    value get() const {
      return address && last_store == nullptr ? address.owner().load(type, address) : latest;
    }
  };

  struct storage {
    slot contents;
    slot last_unwrapped;
  };

  value call_runtime(const abi::request& wanted, const value& lanes);
  void put(slot& home, const value& stored);
  storage& storage_of(ptx::register_id reg);
  slot reserve(ptx::register_id reg, frame_layout::part which, LLVMTypeRef type,
               unsigned size_bytes);
  value load_lanes(ptx::register_id reg);
  /// At the operand's own width: the base if it is linear, and otherwise each lane's value.
  value fetch(const ptx::operand& used, unsigned bits);
  value fetch_special(const ptx::operand& used);
  linear_value fetch_linear(const ptx::operand& used, unsigned bits);

  ir::builder out_;
  const kernel* code_;
  const divergence* flow_;
  frame_layout* frame_;
  routine_table* routines_;
  bool calls_routines_ = false;
  std::unordered_map<ptx::register_id, storage> registers_;
  std::vector<slot*> stored_slots_;

  ir::label stopped_;
  block_id block_ = 0;
  value active_;
  value place_;
};

} // namespace gpubridge::gpu::cpu::codegen
