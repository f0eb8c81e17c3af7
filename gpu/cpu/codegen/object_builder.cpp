#include "gpu/cpu/codegen/object_builder.hpp"

#include <array>
#include <memory>
#include <mutex>

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

#include "gpu/cpu/codegen/bit_selects.hpp"

namespace gpubridge::gpu::cpu::codegen {
namespace {

// PTX comes optimised, inlined and unrolled, and the code is already in vectors. What is left is
// to tidy the masks and checks, which takes a fraction of the time of LLVM's own pipelines. A
// warp's function is inlined last, as what is known of its parameters would be lost.
constexpr const char* least_passes = "function(mem2reg,simplifycfg,adce),always-inline";
constexpr const char* quick_passes =
    "function(mem2reg,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,loop-mssa(licm),gvn,"
    "adce),always-inline";
constexpr const char* usual_passes =
    "function(mem2reg,early-cse,simplifycfg,sccp,instcombine<no-verify-fixpoint>,simplifycfg,"
    "early-cse<memssa>,loop-mssa(licm),gvn,dse,instcombine<no-verify-fixpoint>,adce,simplifycfg),"
    "always-inline,function(jump-threading,simplifycfg,loop-mssa(licm),early-cse)";

/// Each access's check ends a basic block. LLVM would sink an unrolled loop's arithmetic past them
/// all, and spill what each load gave until then. Only a switch for the whole process stops that.
void keep_instructions_in_place() {
  static std::once_flag once;
  std::call_once(once, [] {
    const std::array words{"gpubridge", "-disable-machine-sink"};
    LLVMParseCommandLineOptions(words.size(), words.data(), nullptr);
  });
}

template <class T>
auto own(T* object, void (*dispose)(T*)) {
  return std::unique_ptr<T, void (*)(T*)>(object, dispose);
}

} // namespace

object_builder::object_builder()
    : context_(LLVMContextCreate()), module_(LLVMModuleCreateWithNameInContext("ptx", context_)) {
  initialize_llvm();
  keep_instructions_in_place();
}

object_builder::~object_builder() {
  LLVMDisposeModule(module_);
  LLVMContextDispose(context_);
}

void object_builder::add_data(const std::string& symbol, std::span<const std::byte> data) {
  auto* const contents = LLVMConstStringInContext2(
      context_, reinterpret_cast<const char*>(data.data()), data.size(), 1);
  auto* const global = LLVMAddGlobal(module_, LLVMTypeOf(contents), symbol.c_str());
  LLVMSetInitializer(global, contents);
  LLVMSetGlobalConstant(global, 1);
}

result<bytes> object_builder::build(const processor& target, unsigned optimization) {
  char* problem = nullptr;
  const bool broken = LLVMVerifyModule(module_, LLVMReturnStatusAction, &problem) != 0;
  if (const auto text = take_llvm_text(problem); broken) {
    return fail(errc::internal, "the CPU translator made invalid code: " + text);
  }
  LLVMTargetRef architecture = nullptr;
  if (LLVMGetTargetFromTriple(target.triple.c_str(), &architecture, &problem) != 0) {
    return fail(errc::unsupported,
                "cannot compile for " + target.triple + ": " + take_llvm_text(problem));
  }
  // The default level may schedule again after it has allocated registers. In a long basic block
  // with many spills, that takes ten times as long as all the rest.
  const auto level = optimization > 1 && !hurries_ ? LLVMCodeGenLevelDefault : LLVMCodeGenLevelLess;
  const auto machine =
      own(LLVMCreateTargetMachine(architecture, target.triple.c_str(), target.name.c_str(),
                                  target.features.c_str(), level, LLVMRelocPIC, LLVMCodeModelSmall),
          LLVMDisposeTargetMachine);
  LLVMSetTarget(module_, target.triple.c_str());
  LLVMSetModuleDataLayout(
      module_, own(LLVMCreateTargetDataLayout(machine.get()), LLVMDisposeTargetData).get());

  const auto options = own(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  const auto* const passes = hurries_ ? quick_passes : usual_passes;
  const auto optimised = check_llvm(LLVMRunPasses(module_, optimization > 0 ? passes : least_passes,
                                                  machine.get(), options.get()),
                                    errc::internal, "cannot optimise for the CPU device");
  if (!optimised) {
    return fail(optimised.error());
  }
  fence_bit_selects(module_);
  LLVMMemoryBufferRef buffer = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine.get(), module_, LLVMObjectFile, &problem,
                                          &buffer) != 0) {
    return fail(errc::internal, "cannot generate machine code: " + take_llvm_text(problem));
  }
  const auto owner = own(buffer, LLVMDisposeMemoryBuffer);
  const auto* const start = reinterpret_cast<const std::byte*>(LLVMGetBufferStart(buffer));
  return bytes(start, start + LLVMGetBufferSize(buffer));
}

} // namespace gpubridge::gpu::cpu::codegen
