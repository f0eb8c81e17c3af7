// A call into a warp's function costs as much as a short stretch between two barriers. So where the
// turns are simple, the function is inlined into a loop that takes them.

#include "gpu/cpu/codegen/entry_point.hpp"

#include <algorithm>

#include "gpu/cpu/codegen/control_flow.hpp"
#include "gpu/cpu/codegen/ir.hpp"

namespace gpubridge::gpu::cpu::codegen {
namespace {

using abi::block_state;
using abi::warp_state;
using ir::value;

void add_attribute(LLVMValueRef function, LLVMAttributeIndex index, std::string_view name,
                   std::uint64_t number = 0) {
  LLVMAddAttributeAtIndex(
      function, index,
      LLVMCreateEnumAttribute(LLVMGetTypeContext(LLVMTypeOf(function)),
                              LLVMGetEnumAttributeKindForName(name.data(), name.size()), number));
}

/// Both kinds take three pointers, of which the first is the block's, and then `words` words.
LLVMValueRef add_function(LLVMModuleRef module, const std::string& symbol, unsigned words,
                          const std::vector<LLVMTypeRef>& more = {}) {
  auto* const context = LLVMGetModuleContext(module);
  std::vector parameters(3, LLVMPointerTypeInContext(context, 0));
  parameters.insert(parameters.end(), words, LLVMInt32TypeInContext(context));
  parameters.insert(parameters.end(), more.begin(), more.end());
  auto* const function =
      LLVMAddFunction(module, symbol.c_str(),
                      LLVMFunctionType(LLVMInt8TypeInContext(context), parameters.data(),
                                       static_cast<unsigned>(parameters.size()), 0));
  add_attribute(function, LLVMAttributeFunctionIndex, "nounwind");
  // Without this, a processor with 512-bit vectors would be given halves.
  LLVMAddTargetDependentFunctionAttr(function, "prefer-vector-width", "512");
  // Attributes number the parameters from one. This kind lets loads and stores leave loops.
  add_attribute(function, 1, "dereferenceable", sizeof(block_state));
  return function;
}

void describe_warp(LLVMValueRef function, std::uint32_t frame_bytes) {
  add_attribute(function, 2, "dereferenceable", sizeof(warp_state));
  if (frame_bytes > 0) {
    add_attribute(function, 3, "dereferenceable", frame_bytes);
    add_attribute(function, 3, "align", abi::frame_alignment);
    add_attribute(function, 3, "noalias");
    add_attribute(function, 3, "nocapture");
    add_attribute(function, 3, "writable");
  }
}

bool counts_votes(const kernel& code) {
  return std::ranges::any_of(code.blocks, [](const block& each) {
    return std::ranges::count(each.body, ptx::opcode::barrier_vote, &ptx::instruction::op) > 0;
  });
}

/// Emits an `abi::block_function`.
class turn_taker {
public:
  turn_taker(LLVMValueRef function, LLVMValueRef of_warp)
      : out_(function, abi::warp_size), of_warp_(out_, of_warp), word_(out_.integer_type(32)),
        stopped_(out_.new_label()) {}

  void run_once(abi::warp_layout layout) {
    for_each_warp([&](const value& warp) {
      const auto threads = out_.load(word_, out_.offset(warp, offsetof(warp_state, threads)));
      const auto start = out_.constant(32, abi::start);
      if (layout != abi::warp_layout::single) {
        call(warp, start, threads);
        return;
      }
      out_.repeat(out_.constant(32, 0), ir::intrinsic("llvm.ctpop", {threads}),
                  [&](const value& lane) {
                    call(warp, start, lane);
                    return lane + 1;
                  });
    });
  }

  /// Each round takes every warp that has not exited to its next barrier.
  void run_in_rounds(bool with_votes) {
    for_each_warp([&](const value& warp) {
      out_.store(out_.load(word_, out_.offset(warp, offsetof(warp_state, threads))), parked(warp));
      out_.store(out_.constant(32, abi::start), resume_point(warp));
    });
    const auto waiting = out_.variable(word_);
    out_.repeat(out_.constant(32, 1), 0, [&](const value&) {
      out_.store(out_.constant(32, 0), waiting);
      for_each_warp([&](const value& warp) {
        resume(warp);
        out_.store(out_.load(word_, waiting) | out_.load(word_, parked(warp)), waiting);
      });
      if (with_votes) {
        close_vote();
      }
      return out_.load(word_, waiting);
    });
  }

  void finish() {
    LLVMBuildRet(out_.ref(), out_.constant(8, 1).ref());
    out_.continue_at(stopped_);
    LLVMBuildRet(out_.ref(), out_.constant(8, 0).ref());
  }

private:
  value parked(const value& warp) { return out_.offset(warp, offsetof(warp_state, parked)); }

  value resume_point(const value& warp) {
    return out_.offset(warp,
                       offsetof(warp_state, groups) + offsetof(abi::parked_group, resume_point));
  }

  void for_each_warp(const std::function<void(const value&)>& visit) {
    out_.repeat(out_.parameter(1), out_.parameter(2), [&](const value& warp) {
      visit(warp);
      return out_.offset(warp, sizeof(warp_state));
    });
  }

  void call(const value& warp, const value& point, const value& lanes) {
    const auto frame =
        out_.load(out_.pointer_type(), out_.offset(warp, offsetof(warp_state, frame)));
    const auto ran =
        out_.call(out_.integer_type(8), of_warp_, {out_.parameter(0), warp, frame, point, lanes});
    out_.expect(nonzero(ran), stopped_);
  }

  void resume(const value& warp) {
    const auto lanes = out_.load(word_, parked(warp));
    auto* const after = out_.new_label();
    out_.expect(nonzero(lanes), after);
    out_.store(out_.constant(32, 0), parked(warp));
    call(warp, out_.load(word_, resume_point(warp)), lanes);
    out_.jump(after);
    out_.continue_at(after);
  }

  void close_vote() {
    const auto zero = out_.constant(8 * sizeof(abi::tally), 0);
    const auto counting = out_.offset(out_.parameter(0), offsetof(block_state, counting));
    out_.store(out_.load(zero.type(), counting),
               out_.offset(out_.parameter(0), offsetof(block_state, counted)));
    out_.store(zero, counting);
  }

  ir::builder out_;
  value of_warp_;
  LLVMTypeRef word_;
  ir::label stopped_;
};

} // namespace

emitted_function emit_entry_point(LLVMModuleRef module, const std::string& symbol,
                                  const kernel& code, abi::warp_layout layout) {
  auto* const of_warp = add_function(module, symbol, 2);
  std::vector functions{of_warp};
  const auto emitted = emit_warp_function(of_warp, code, layout, [&](const auto& more) {
    auto* const added = functions.emplace_back(add_function(module, "", 2, more));
    LLVMSetLinkage(added, LLVMPrivateLinkage);
    return added;
  });
  for (auto* const function : functions) {
    describe_warp(function, emitted.frame_bytes);
  }
  if (!emitted.runs_block) {
    return emitted;
  }
  LLVMSetLinkage(of_warp, LLVMPrivateLinkage);
  LLVMSetValueName2(of_warp, "", 0);
  add_attribute(of_warp, LLVMAttributeFunctionIndex, "alwaysinline");
  turn_taker turns(add_function(module, symbol, 0), of_warp);
  if (emitted.waits) {
    turns.run_in_rounds(counts_votes(code));
  } else {
    turns.run_once(layout);
  }
  turns.finish();
  return emitted;
}

} // namespace gpubridge::gpu::cpu::codegen
