#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpubridge/error.hpp>

#include "gpu/compiler/toolchain/occupancy.hpp"

namespace gpubridge::gpu::compiler {

/// Is in the private symbols of the library through which kernels launch kernels.
inline constexpr std::string_view device_runtime_unit = "_cuda_device_runtime_cu_";

struct cubin_kernel {
  std::uint32_t registers = 0;
  std::uint32_t shared_bytes = 0;
  /// With the frames of all that it calls. For a recursion, a debug build has `unbounded_stack`.
  std::uint32_t stack_bytes = 0;
  std::uint32_t barriers = 0;
  block_bounds bounds{};
  std::vector<std::uint32_t> parameter_bytes{};
  /// As in `extended_metadata`.
  std::optional<extent> cluster{};
  bool needs_cluster = false;
  std::uint32_t max_cluster_blocks = 0;
};

/// What a linked cubin records, by symbol.
struct cubin_contents {
  /// 90 for sm_90.
  std::uint32_t compute_capability = 0;
  std::map<std::string, cubin_kernel, std::less<>> kernels{};
  std::map<std::string, std::uint64_t, std::less<>> variable_bytes{};
};

bool is_cubin(std::string_view image);

/// Whether a cubin has yet to be linked.
bool is_relocatable(std::string_view cubin);

/// Fails as `read_elf` does.
result<cubin_contents> read_cubin(std::string_view image);

} // namespace gpubridge::gpu::compiler
