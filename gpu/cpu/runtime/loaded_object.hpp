#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gpu/cpu/abi.hpp"
#include "gpu/cpu/pointer_argument.hpp"
#include "gpu/cpu/runtime/arena.hpp"

namespace gpubridge::gpu::cpu {

struct loaded_variant {
  /// One of the two.
  abi::warp_function of_warp = nullptr;
  abi::block_function of_block = nullptr;
  std::uint32_t frame_bytes = 0;
  bool waits = false;
  abi::warp_layout layout = abi::warp_layout::rows;
};

struct loaded_kernel {
  std::string name;
  /// As in `kernel_entry`.
  std::vector<loaded_variant> variants;
  std::uint32_t argument_bytes = 0;
  std::uint32_t shared_bytes = 0;
  std::uint32_t local_bytes = 0;
  bool uses_heap = false;
  bool checks_bounds = false;
  std::vector<pointer_argument> pointers;
  std::uint64_t variables_address = 0;
  /// As in `manifest`.
  std::span<const std::string> places;
  bool synchronises_grid = false;
  std::uint32_t straight_instructions = 0;
};

/// An object file that `translate` made, linked into this process.
class loaded_object : public loaded_code {
public:
  static result<std::shared_ptr<loaded_code>> load(const compiled_code& code, arena& memory);
  /// As `device::load_deferred`.
  static result<std::shared_ptr<loaded_code>> load_deferred(const loaded_code& program,
                                                            const compiled_code& code);

  virtual const loaded_kernel& kernel(std::size_t index) const = 0;
};

} // namespace gpubridge::gpu::cpu
