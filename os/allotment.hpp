#pragma once

// What this process was given of its machine: by its affinity, by its control groups of version 1
// or 2, and by Slurm, which on some clusters only says so in variables and enforces nothing.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace gpubridge::os {

/// The folders of the groups that bind this process, from the top down to its own, in both
/// versions. A container sees its own group at the top, whatever path it is told. `proc` and `sys`
/// are looked for in `root`.
std::vector<std::filesystem::path> control_groups(const std::string& controller,
                                                  const std::filesystem::path& root);

/// The cores that it may keep busy; at least 1. A part of a core counts as one.
unsigned allotted_cores(const std::filesystem::path& root = "/");

/// The lowest limit on its memory; nothing if it has none.
std::optional<std::uint64_t> allotted_memory_bytes(const std::filesystem::path& root = "/");

/// The ordinals of those that it may use, among the `count` GPUs that the CUDA driver shows it.
std::vector<unsigned> allotted_gpus(unsigned count);

} // namespace gpubridge::os
