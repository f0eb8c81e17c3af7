#pragma once

#include <optional>

#include <gpubridge/device_info.hpp>

#include "messages/commands.hpp"

namespace gpubridge::actors {

/// Checks count, size and type, as far as the compiled kernel records them.
result<void> check_arguments(const kernel_info& kernel, const messages::launch_step& launch);

struct geometry {
  extent grid;
  extent block;
};

/// The grid and block for `shape`, checked against the kernel and the device; nothing where it
/// asks for no threads.
result<std::optional<geometry>> plan_geometry(const kernel_info& kernel, const device_info& device,
                                              const launch_shape& shape);

} // namespace gpubridge::actors
