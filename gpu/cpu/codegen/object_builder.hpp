#pragma once

#include <span>
#include <string>

#include <llvm-c/Types.h>

#include <gpubridge/bytes.hpp>
#include <gpubridge/error.hpp>

#include "gpu/cpu/processor.hpp"

namespace gpubridge::gpu::cpu::codegen {

/// An LLVM module, and its way to an object file.
class object_builder {
public:
  object_builder();
  object_builder(const object_builder&) = delete;
  object_builder& operator=(const object_builder&) = delete;
  ~object_builder();

  LLVMModuleRef module() const { return module_; }
  void add_data(const std::string& symbol, std::span<const std::byte> data);
  /// The module has a long kernel, so `build` leaves out the passes that would be slow.
  void hurry() { hurries_ = true; }
  /// `optimization` is 0 to 3.
  result<bytes> build(const processor& target, unsigned optimization);

private:
  LLVMContextRef context_;
  LLVMModuleRef module_;
  bool hurries_ = false;
};

} // namespace gpubridge::gpu::cpu::codegen
