#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

/// The symbol of an `extern "C"` kernel has no types, but that of the host's stub for it has.
namespace gpubridge::client {

/// Has `nvcc --ptx` write the stubs too.
void ask_for_stubs(std::vector<std::string>& command, const std::filesystem::path& stub_file);

/// Lines to add to `ptx`, which record the types of its `extern "C"` kernels.
std::string signature_notes(const std::filesystem::path& stub_file, std::string_view ptx);

} // namespace gpubridge::client
