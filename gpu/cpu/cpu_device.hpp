#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "gpu/device.hpp"

namespace gpubridge::gpu::cpu {

struct device_options {
  /// Threads that run blocks; 0 for one for each core that this process may use.
  unsigned threads = 0;
  /// The most that buffers may take together; 0 for what the machine can give.
  std::uint64_t memory_bytes = 0;
  /// Where /proc and /sys are, whose files say how much memory is left.
  std::filesystem::path system_root = "/";
  /// Its buffers have the same addresses as those of any other such device, so that a run repeats.
  bool has_fixed_addresses = false;
};

/// The device named "cpu". It runs code built for this machine's processor.
result<std::unique_ptr<device>> open_device(const device_options& options = {});

} // namespace gpubridge::gpu::cpu
