#include "gpu/cpu/codegen/segments.hpp"

#include <algorithm>

namespace gpubridge::gpu::cpu::codegen {
namespace {

using ir::value;

constexpr unsigned point_parameter = 3;

/// Far above any resume point.
std::uint32_t point_of_entry(block_id id) {
  return ~id;
}

value call_and_return(ir::builder& out, LLVMValueRef function, const value& point) {
  const auto ran =
      out.call(out.integer_type(8), {out, function},
               {out.parameter(0), out.parameter(1), out.parameter(2), point, out.parameter(4)});
  LLVMBuildRet(out.ref(), ran.ref());
  return ran;
}

} // namespace

segment_table::segment_table(LLVMValueRef whole, const kernel& code,
                             const std::function<LLVMValueRef()>& add_function)
    : whole_(whole), code_(&code), segments_(code.segment_starts.size()),
      entries_(code.blocks.size()) {
  for (auto& each : segments_) {
    each.function = segments_.size() > 1 ? add_function() : whole;
  }
}

void segment_table::begin(std::size_t segment, ir::builder& out, ir::label first) {
  segments_[segment].start =
      LLVMBuildSwitch(out.ref(), out.parameter(point_parameter).ref(), first, 0);
}

void segment_table::go_to(ir::builder& out, block_id id) {
  entered_.insert(id);
  const auto ran =
      call_and_return(out, function(code_->segment_of(id)), out.constant(32, point_of_entry(id)));
  LLVMSetTailCallKind(ran.ref(), LLVMTailCallKindMustTail);
}

std::uint32_t segment_table::add_resume_point(std::size_t segment, ir::label resumed) {
  resumed_in_.push_back(segment);
  const auto point = static_cast<std::uint32_t>(abi::start + resumed_in_.size());
  add_case(segment, point, resumed);
  return point;
}

void segment_table::finish() {
  for (const auto id : entered_) {
    add_case(code_->segment_of(id), point_of_entry(id), entries_[id]);
  }
  if (segments_.size() > 1) {
    emit_dispatch();
  }
}

void segment_table::add_case(std::size_t segment, std::uint32_t point, ir::label target) {
  auto* const word = LLVMTypeOf(LLVMGetParam(whole_, point_parameter));
  LLVMAddCase(segments_[segment].start, LLVMConstInt(word, point, 0), target);
}

void segment_table::emit_dispatch() {
  ir::builder out(whole_, abi::warp_size);
  const auto point = out.parameter(point_parameter);
  std::vector<ir::label> calls(segments_.size());
  std::ranges::generate(calls, [&] { return out.new_label(); });
  auto* const choice = LLVMBuildSwitch(out.ref(), point.ref(), calls.front(), 0);
  for (auto number = abi::start; const auto segment : resumed_in_) {
    LLVMAddCase(choice, out.constant(32, ++number).ref(), calls[segment]);
  }
  for (std::size_t segment = 0; segment < calls.size(); ++segment) {
    out.continue_at(calls[segment]);
    call_and_return(out, function(segment), point);
  }
}

} // namespace gpubridge::gpu::cpu::codegen
