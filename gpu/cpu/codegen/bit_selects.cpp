// `p ? (a & m) | (b & ~m) : a`, as in a conditional copysign, becomes one masked VPTERNLOG. If that
// also takes an operand from memory, LLVM may give it the wrong truth table
// (github.com/llvm/llvm-project/issues/157929). A fence keeps the two apart, and emits no code.

#include "gpu/cpu/codegen/bit_selects.hpp"

#include <string_view>

#include <llvm-c/Core.h>

namespace gpubridge::gpu::cpu::codegen {
namespace {

unsigned intrinsic_id(std::string_view name) {
  return LLVMLookupIntrinsicID(name.data(), name.size());
}

LLVMValueRef without_casts(LLVMValueRef made) {
  while (LLVMIsABitCastInst(made) != nullptr || LLVMIsAFreezeInst(made) != nullptr) {
    made = LLVMGetOperand(made, 0);
  }
  return made;
}

bool is_operation(LLVMValueRef made, LLVMOpcode how) {
  return LLVMIsAInstruction(made) != nullptr && LLVMGetInstructionOpcode(made) == how;
}

bool may_select_bits(LLVMValueRef made) {
  if (LLVMIsAIntrinsicInst(made) != nullptr) {
    return LLVMGetIntrinsicID(LLVMGetCalledValue(made)) == intrinsic_id("llvm.copysign");
  }
  const auto is_masked = [&](unsigned i) {
    return is_operation(without_casts(LLVMGetOperand(made, i)), LLVMAnd);
  };
  return (is_operation(made, LLVMOr) || is_operation(made, LLVMXor)) &&
         (is_masked(0) || is_masked(1));
}

/// The fence takes only floats. Null for elements of a size that VPTERNLOG cannot mask.
LLVMTypeRef as_reals(LLVMTypeRef vector) {
  auto* const context = LLVMGetTypeContext(vector);
  auto* const element = LLVMGetElementType(vector);
  const auto count = LLVMGetVectorSize(vector);
  if (element == LLVMInt32TypeInContext(context) || element == LLVMFloatTypeInContext(context)) {
    return LLVMVectorType(LLVMFloatTypeInContext(context), count);
  }
  if (element == LLVMInt64TypeInContext(context) || element == LLVMDoubleTypeInContext(context)) {
    return LLVMVectorType(LLVMDoubleTypeInContext(context), count);
  }
  return nullptr;
}

void fence_arms(LLVMModuleRef module, LLVMBuilderRef out, LLVMValueRef choice) {
  auto* const type = LLVMTypeOf(choice);
  auto* reals = LLVMGetTypeKind(type) == LLVMVectorTypeKind ? as_reals(type) : nullptr;
  for (const unsigned arm : {1U, 2U}) {
    if (reals == nullptr || !may_select_bits(without_casts(LLVMGetOperand(choice, arm)))) {
      continue;
    }
    LLVMPositionBuilderBefore(out, choice);
    auto* const fence =
        LLVMGetIntrinsicDeclaration(module, intrinsic_id("llvm.arithmetic.fence"), &reals, 1);
    auto* held = LLVMBuildBitCast(out, LLVMGetOperand(choice, arm), reals, "");
    held = LLVMBuildCall2(out, LLVMGlobalGetValueType(fence), fence, &held, 1, "");
    LLVMSetOperand(choice, arm, LLVMBuildBitCast(out, held, type, ""));
  }
}

} // namespace

void fence_bit_selects(LLVMModuleRef module) {
  auto* const out = LLVMCreateBuilderInContext(LLVMGetModuleContext(module));
  for (auto* function = LLVMGetFirstFunction(module); function != nullptr;
       function = LLVMGetNextFunction(function)) {
    for (auto* block = LLVMGetFirstBasicBlock(function); block != nullptr;
         block = LLVMGetNextBasicBlock(block)) {
      for (auto* step = LLVMGetFirstInstruction(block); step != nullptr;
           step = LLVMGetNextInstruction(step)) {
        if (is_operation(step, LLVMSelect)) {
          fence_arms(module, out, step);
        }
      }
    }
  }
  LLVMDisposeBuilder(out);
}

} // namespace gpubridge::gpu::cpu::codegen
