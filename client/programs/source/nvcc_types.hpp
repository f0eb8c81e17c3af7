#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

/// The symbol of an `extern "C"` kernel has no types, but that of the host's stub for it has.
/// The types of variables are in the device code, which nvcc writes out as C along with the stubs.
namespace gpubridge::client {

/// Has `nvcc --ptx` write the stubs too.
void ask_for_stubs(std::vector<std::string>& command, const std::filesystem::path& stub_file);

/// The device's code as C, which comes with the stubs.
std::string device_code_beside(const std::filesystem::path& stub_file);

/// Lines to add to `ptx`, which record the types of its `extern "C"` kernels and its variables.
std::string type_notes(const std::filesystem::path& stub_file, std::string_view device_code,
                       std::string_view ptx);

} // namespace gpubridge::client
