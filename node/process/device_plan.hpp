#pragma once

#include <string>
#include <vector>

#include "node/process/owner_link.hpp"
#include "node/process/stop_flag.hpp"

namespace gpubridge::node {

/// Which process of a node serves which device.
struct device_plan {
  /// The parent's own: the CPU device, or nothing.
  std::vector<std::string> own{};
  /// One child each. OpenCL devices count as GPUs here.
  std::vector<std::string> gpus{};
};

/// For the names of --devices. It checks their spelling, not that the devices exist.
result<device_plan> plan_named_devices(const std::vector<std::string>& names, gpu_share share);

/// For every device of a machine that has `gpus` GPUs.
device_plan plan_all_devices(unsigned gpus, gpu_share share);

/// Lists the UUIDs of the CUDA GPUs, by ordinal, in a short-lived run of `command`. Listing starts
/// the driver, whose threads, memory and faults would then stay with the caller.
result<std::vector<std::string>> probe_gpus(const std::vector<std::string>& command,
                                            const stop_flag* stop = nullptr);

/// What that run does.
result<std::vector<std::string>> list_gpus_here();

/// The UUID of the device called `name` among those; empty if it is not one of them.
std::string uuid_of(const std::string& name, const std::vector<std::string>& uuids);

} // namespace gpubridge::node
