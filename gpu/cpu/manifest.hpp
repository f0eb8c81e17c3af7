#pragma once

// What an object file says about itself. It is encoded into the object, behind a 32-bit length.

#include <cstdint>
#include <string>
#include <vector>

#include "gpu/cpu/abi.hpp"
#include "gpu/cpu/pointer_argument.hpp"
#include "gpu/cpu/variable_image.hpp"
#include "messages/codec.hpp"

namespace gpubridge::gpu::cpu {

inline constexpr const char* manifest_symbol = "gpubridge_manifest";

/// A kernel as translated for one `warp_layout`.
struct variant_entry {
  std::string symbol;
  std::uint32_t frame_bytes = 0;
  /// Whether a warp may return before it has finished.
  bool waits = false;
  /// Whether it is an `abi::block_function` rather than an `abi::warp_function`.
  bool runs_block = false;
  abi::warp_layout layout = abi::warp_layout::rows;
};

struct kernel_entry {
  /// As from `choose_layouts`. A kernel that was refused has none.
  std::vector<variant_entry> variants;
  std::uint32_t argument_bytes = 0;
  /// Where dynamic shared memory starts.
  std::uint32_t shared_bytes = 0;
  std::uint32_t local_bytes = 0;
  bool uses_heap = false;
  bool checks_bounds = false;
  std::vector<pointer_argument> pointers{};
  /// The most instructions that a thread runs, for a short kernel with no loop, no call of the
  /// runtime's and no local memory. Otherwise 0.
  std::uint32_t straight_instructions = 0;
};

struct manifest {
  /// In the order of `compiled_code::kernels`.
  std::vector<kernel_entry> kernels;
  /// Into the image, in the order of `compiled_code::variables`.
  std::vector<std::uint64_t> variable_offsets;
  variable_image image;
  /// Source lines, as in "scale.cu:12". The first is empty.
  std::vector<std::string> places;
};

} // namespace gpubridge::gpu::cpu
