#pragma once

#include <set>
#include <string_view>

#include <gpubridge/source.hpp>

namespace gpubridge::gpu::compiler {

/// The names that the directives of a source and its headers mention, in any branch. They are views
/// into that source.
struct directives {
  explicit directives(const source& code);

  /// NVRTC has no push_macro, so a macro that the source changes could not be restored.
  bool changes(std::string_view macro) const {
    return undefined.contains(macro) || (defined.contains(macro) && !tested.contains(macro));
  }

  std::set<std::string_view> included;
  std::set<std::string_view> defined;
  std::set<std::string_view> undefined;
  /// By a conditional, also through other macros.
  std::set<std::string_view> tested;
  /// The headers of `__has_include`, but for the source's own. An empty name stands for any that a
  /// macro names.
  std::set<std::string_view> sought;
  /// Every identifier that starts with an underscore, also outside directives.
  std::set<std::string_view> reserved;
};

} // namespace gpubridge::gpu::compiler
