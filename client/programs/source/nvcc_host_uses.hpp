#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <gpubridge/compiled_code.hpp>

namespace gpubridge::client {

/// An error, in the form of nvcc's log, for each host function or variable that device code reaches
/// unnoticed by nvcc. `device_code` is the C that nvcc's front end made of it, and `reported` what
/// nvcc said.
std::string host_use_errors(std::string_view device_code,
                            const std::vector<std::string>& files_read,
                            const std::vector<diagnostic>& reported);

} // namespace gpubridge::client
