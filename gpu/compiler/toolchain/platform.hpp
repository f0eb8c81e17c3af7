#pragma once

// What a source can learn from the preprocessor about nvcc's host: g++ on Linux. Each define is
// NAME or NAME=VALUE.

#include <span>
#include <string_view>

namespace gpubridge::gpu::compiler {

/// The sizes, limits and byte order of types, which hold for every source.
std::span<const std::string_view> layout_defines();

/// The system, its libraries and its processor.
std::span<const std::string_view> system_defines();

/// Those that tell which compiler it is.
std::span<const std::string_view> compiler_defines();

/// Whether every Linux with g++ has this header.
bool is_system_header(std::string_view name);

} // namespace gpubridge::gpu::compiler
