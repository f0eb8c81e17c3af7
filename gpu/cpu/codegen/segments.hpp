#pragma once

// The functions that one warp function is made of. Each has the parameters of an
// `abi::warp_function`, and starts with a switch on its resume point. One goes on in another by a
// tail call with a point of its own kind, and so no loop among them grows the stack. Where there
// are several, the warp function itself only calls the one that has the point.

#include <functional>
#include <set>
#include <vector>

#include "gpu/cpu/codegen/ir.hpp"
#include "gpu/cpu/passes/kernel.hpp"

namespace gpubridge::gpu::cpu::codegen {

class segment_table {
public:
  /// `add_function` makes one more of the type of `whole`.
  segment_table(LLVMValueRef whole, const kernel& code,
                const std::function<LLVMValueRef()>& add_function);

  LLVMValueRef function(std::size_t segment) const { return segments_[segment].function; }

  /// Ends the first basic block of a segment. For `abi::start` it goes to `first`.
  void begin(std::size_t segment, ir::builder& out, ir::label first);
  /// Where another segment comes in for the lanes that are pending at a block.
  void set_entry(block_id id, ir::label entry) { entries_[id] = entry; }
  /// Leaves the current function for that entry.
  void go_to(ir::builder& out, block_id id);
  /// A new point, from which the runtime resumes lanes at `resumed`.
  std::uint32_t add_resume_point(std::size_t segment, ir::label resumed);
  bool has_resume_points() const { return !resumed_in_.empty(); }

  /// After all segments have been emitted.
  void finish();

private:
  struct segment_function {
    LLVMValueRef function = nullptr;
    LLVMValueRef start = nullptr;
  };

  void add_case(std::size_t segment, std::uint32_t point, ir::label target);
  void emit_dispatch();

  LLVMValueRef whole_;
  const kernel* code_;
  std::vector<segment_function> segments_;
  std::vector<ir::label> entries_;
  std::set<block_id> entered_;
  /// The segment of each resume point after `abi::start`.
  std::vector<std::size_t> resumed_in_;
};

} // namespace gpubridge::gpu::cpu::codegen
