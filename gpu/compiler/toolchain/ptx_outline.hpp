#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <gpubridge/metadata.hpp>

#include "gpu/compiler/toolchain/occupancy.hpp"

namespace gpubridge::gpu::compiler {

/// A kernel, function or variable of a PTX module.
struct ptx_item {
  enum class kind : std::uint8_t { kernel, function, variable, shared_variable, other };

  kind is = kind::other;
  /// ".visible", ".extern", ".weak", ".common", or empty for a name private to the module.
  std::string_view linkage{};
  std::string_view name{};
  /// All of it, from its first directive on.
  std::string_view text{};
  /// False for a prototype, and for what is external.
  bool is_definition = false;
  std::uint64_t size_bytes = 0;
  /// Of a variable that is one number.
  dtype type = dtype::opaque;
  std::vector<parameter> parameters{};
  block_bounds bounds{};
  /// For its own body alone.
  bool uses_atomics = false;
  bool declares_shared_memory = false;
  bool reads_grid_workspace = false;
  bool traps = false;
  /// It calls through a pointer, or uses `alloca`.
  bool has_dynamic_stack = false;
  /// The names in its body or initialiser.
  std::vector<std::string_view> mentions{};
};

/// What a kernel does, together with all that it calls.
struct ptx_usage {
  bool atomics = false;
  bool shared_memory = false;
  bool child_launches = false;
  bool grid_sync = false;
  bool unbounded_stack = false;
};

/// The top level of a PTX module, pointing into its text. Reading never fails: judging the text is
/// for the assembler.
class ptx_outline {
public:
  explicit ptx_outline(std::string_view text);

  /// As in "8.5".
  std::string_view version() const { return version_; }
  /// As in "sm_90a"; empty where the text has no `.target`.
  std::string_view target() const { return target_; }
  const std::vector<ptx_item>& items() const { return items_; }

  ptx_usage usage_of(const ptx_item& kernel) const;

private:
  /// Whether some of these items call each other in a circle.
  bool has_recursion(const std::set<std::size_t>& reached) const;

  std::string_view version_;
  std::string_view target_;
  std::vector<ptx_item> items_;
  std::map<std::string_view, std::size_t> by_name_;
};

struct source_line {
  std::string file;
  std::uint32_t line = 0;
};

/// Where a line of PTX with line information came from.
std::optional<source_line> source_line_of(std::string_view ptx, std::uint32_t ptx_line);

} // namespace gpubridge::gpu::compiler
