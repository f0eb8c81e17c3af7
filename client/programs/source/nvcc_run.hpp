#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <stop_token>

#include <gpubridge/limits.hpp>

#include "messages/linked_files.hpp"

namespace gpubridge::client {

/// The first nvcc on PATH, or in one of the `os::toolkit_places`.
std::optional<std::filesystem::path> find_nvcc();

/// What holds for all the runs of one compile.
struct nvcc_terms {
  std::filesystem::path program;
  /// Unless it is, a source that includes more than its own headers and the system's fails.
  bool is_trusted = false;
  /// What NVRTC found. Where nvcc finds the same, no later architecture is tried.
  std::vector<diagnostic> known_errors{};
  std::stop_token stop{};
  std::chrono::milliseconds patience = node_limits{}.compile_time;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

/// The PTX of one file, with a note for each warning. It is kept in the disk cache until any file
/// or setting that nvcc read for it changes. `flags` pass through a shell.
messages::compile_result<std::string>
run_nvcc(const source& file, const std::vector<std::string>& flags, const nvcc_terms& terms);

} // namespace gpubridge::client
