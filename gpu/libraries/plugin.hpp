#pragma once

#include <filesystem>
#include <vector>

#include <gpubridge/native_function.hpp>

namespace gpubridge::gpu::libraries {

/// The functions of a library that was made with `GPUBRIDGE_PLUGIN`. No folder is searched for it.
result<std::vector<native_function>> load_plugin(const std::filesystem::path& file);

} // namespace gpubridge::gpu::libraries
