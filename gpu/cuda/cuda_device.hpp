#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "gpu/device.hpp"

namespace gpubridge::gpu::cuda {

/// Whether there is a driver, even a broken one, or a GPU that lacks only the driver's library.
/// This does not initialise CUDA.
bool has_driver();

/// The GPUs that the driver shows. A machine without a GPU has 0; a GPU that
/// is present but unusable is an error. This initialises CUDA in the calling process.
result<unsigned> count_devices();

/// The UUIDs of those GPUs by ordinal, as nvidia-smi prints them. One that a GPU does not give is
/// empty.
result<std::vector<std::string>> list_uuids();

struct device_options {
  /// The card to open. Empty for the one that has the ordinal now: ordinals shift when a card
  /// drops out.
  std::string uuid{};
  /// As the `gpu_` members of `node_limits`.
  std::uint64_t stack_bytes = 0;
  std::uint64_t heap_bytes = 0;
  std::uint64_t printf_bytes = 0;
};

/// The device named "cuda:`ordinal`".
result<std::unique_ptr<device>> open_device(unsigned ordinal, loss_handler on_loss,
                                            const device_options& options = {});

} // namespace gpubridge::gpu::cuda
