#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gpu/cpu/abi.hpp"
#include "gpu/cpu/manifest.hpp"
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

struct loaded_kernel : kernel_entry {
  std::string name;
  /// One for each of `variants`.
  std::vector<loaded_variant> functions;
  std::uint64_t variables_address = 0;
  /// As in `manifest`.
  std::span<const std::string> places;
  bool synchronises_grid = false;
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
