#pragma once

#include <string_view>
#include <vector>

#include <gpubridge/compiled_code.hpp>

#include "gpu/cpu/passes/call_graph.hpp"

namespace gpubridge::gpu::cpu {

/// Finds the text that each kernel of a module needs to be translated by itself. That keeps all the
/// variables, so each kernel's translation places them alike.
class module_slicer {
public:
  /// `module` was parsed from `text`. Both outlive this.
  module_slicer(const ptx::module& module, std::string_view text);

  std::vector<ptx_range> text_for(const ptx::function& entry) const;

private:
  void add_with_callees(const ptx::function& start, std::vector<bool>& kept) const;

  const ptx::module* module_;
  std::string_view text_;
  call_graph graph_;
  /// For each function, whether every kernel needs it.
  std::vector<bool> common_;
};

} // namespace gpubridge::gpu::cpu
