#pragma once

#include <optional>
#include <vector>

#include <gpubridge/device_info.hpp>

#include "gpu/device.hpp"
#include "messages/commands.hpp"

namespace gpubridge::actors {

/// Checks count, size and type, as far as the compiled kernel records them.
result<void> check_arguments(const kernel_info& kernel, const messages::launch_step& launch);

/// The tensor maps of a launch that has passed `check_arguments`, if the device has such maps.
result<std::vector<gpu::tensor_argument>> plan_tensors(const kernel_info& kernel,
                                                       const device_info& device,
                                                       const messages::launch_step& launch);

struct geometry {
  extent grid;
  extent block;
  extent cluster{};
};

/// The grid, block and cluster for `shape`, checked against the kernel and the device; nothing
/// where it asks for no threads.
result<std::optional<geometry>> plan_geometry(const kernel_info& kernel, const device_info& device,
                                              const launch_shape& shape);

/// For each parameter, whether it is a pointer to const; empty where the code does not say.
std::vector<bool> read_only_parameters(const kernel_info& kernel);

} // namespace gpubridge::actors
