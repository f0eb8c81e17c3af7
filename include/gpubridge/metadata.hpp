#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <gpubridge/dtype.hpp>
#include <gpubridge/launch.hpp>

namespace gpubridge {

/// How much the compiled code records about a parameter.
enum class parameter_kind : std::uint8_t {
  unknown, ///< Only its size: a struct, or 64 bits that may be a number or an address.
  integer,
  floating,
  pointer,
};

/// What a launch checks one argument against.
struct parameter {
  std::uint32_t size_bytes = 0;
  parameter_kind kind = parameter_kind::unknown;
  /// The exact type of the value, or of what a pointer points to; `opaque` where not recorded.
  dtype type = dtype::opaque;
  /// Where that is a vector, an array or a complex number, the type of the numbers in it.
  dtype scalar = dtype::opaque;
  /// It points to pointers, and `scalar` tells what those lead to.
  bool has_pointers = false;

  friend bool operator==(const parameter&, const parameter&) = default;
};

/// The `stack_bytes`, on a GPU, of a kernel that recurses, calls through pointers or uses `alloca`.
inline constexpr std::uint32_t unbounded_stack = 0xffff'ffff;

/// What only some targets record.
struct extended_metadata {
  /// The exact limit, which launches are checked against.
  std::uint32_t thread_limit = 0;
  std::uint32_t warp_size = 0;
  /// Major times ten plus minor: 90 for sm_90.
  std::uint32_t min_compute_capability = 0;
  std::uint32_t spill_store_bytes = 0;
  std::uint32_t spill_load_bytes = 0;
  std::uint32_t stack_bytes = 0;
  /// Blocks of the preferred size that one multiprocessor holds at once.
  std::uint32_t resident_blocks = 0;
  /// The share of a multiprocessor's warps that those blocks fill.
  std::uint32_t occupancy_percent = 0;
  std::vector<parameter> parameters{};
  /// A GPU then runs all blocks of a launch at once, and refuses more than it can hold.
  bool synchronises_grid = false;
  /// From `__cluster_dims__`.
  std::optional<extent> cluster{};
  /// It has `__cluster_dims__`. Where that gives no size, each launch must.
  bool needs_cluster = false;
  /// From `__launch_bounds__`.
  std::uint32_t max_cluster_blocks = 0;

  friend bool operator==(const extended_metadata&, const extended_metadata&) = default;
};

/// A kernel's needs, read from its compiled code. What a target cannot know is 0.
struct kernel_metadata {
  /// Static shared bytes a block.
  std::uint32_t required_shared_memory = 0;
  std::uint32_t required_registers = 0;
  /// The largest power of two that registers, launch bounds and the device allow.
  std::uint32_t max_threads_per_block = 0;
  /// From occupancy; 0 for no preference.
  std::uint32_t preferred_block_size = 0;
  bool uses_atomics = false;
  bool uses_shared_memory = false;
  bool uses_dynamic_parallelism = false;
  extended_metadata extended{};

  friend bool operator==(const kernel_metadata&, const kernel_metadata&) = default;
};

/// One entry point of a compiled source.
struct kernel_info {
  /// The qualified name with any template arguments: "ns::sum<float, 256>".
  std::string name;
  /// The name with its parameter types, where the code records them.
  std::string signature;
  /// The entry point in the binary.
  std::string symbol;
  kernel_metadata metadata{};
  /// The features that keep this kernel from running on the target; empty where it runs.
  std::vector<std::string> unsupported{};

  friend bool operator==(const kernel_info&, const kernel_info&) = default;
};

/// A `__device__` or `__constant__` variable.
struct variable_info {
  std::string name;
  std::string symbol;
  std::uint64_t size_bytes = 0;
  /// False where no function refers to it, as for a `constexpr` whose value was folded in.
  bool is_used = true;
  /// Its type, or that of an array's elements, without a size. PTX from elsewhere records it only
  /// for a single number, and calls every integer unsigned.
  parameter element{};

  /// Leaves the type out, which the same variable lacks in a cubin without PTX.
  friend bool operator==(const variable_info& one, const variable_info& other) {
    return one.name == other.name && one.symbol == other.symbol &&
           one.size_bytes == other.size_bytes && one.is_used == other.is_used;
  }
};

} // namespace gpubridge
