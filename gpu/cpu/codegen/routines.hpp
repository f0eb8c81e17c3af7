#pragma once

// LLVM's time goes with the code that it is given. So a long kernel has one copy of each bulky
// sequence, such as an access with its check and its slow path, and calls that from every place.
// Only its short loops keep copies of their own, as a call would slow them.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "gpu/cpu/codegen/ir.hpp"

namespace gpubridge::gpu::cpu::codegen {

class warp;

/// Makes a private function with the parameters of an `abi::warp_function`, and then these.
using function_maker = std::function<LLVMValueRef(const std::vector<LLVMTypeRef>&)>;

/// The routines of one warp function.
class routine_table {
public:
  using values = std::vector<ir::value>;
  /// Emits a sequence from its arguments, and gives its results. It may use no registers.
  using body = std::function<values(warp&, const values&)>;

  explicit routine_table(function_maker add_function) : add_function_(std::move(add_function)) {}

  /// `name` and the types of the arguments must determine all that `emit` does. The results may
  /// take as much room as a service's values.
  values call(warp& caller, std::string name, const values& arguments, const body& emit);

private:
  struct routine {
    LLVMValueRef function = nullptr;
    /// The type of each result, and its offset in `warp::service_values`.
    std::vector<std::pair<LLVMTypeRef, unsigned>> results{};
  };

  routine define(const warp& caller, const std::vector<LLVMTypeRef>& types, const body& emit);

  function_maker add_function_;
  std::map<std::pair<std::string, std::vector<LLVMTypeRef>>, routine> routines_;
};

} // namespace gpubridge::gpu::cpu::codegen
