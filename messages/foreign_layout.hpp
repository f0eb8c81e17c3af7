#pragma once

#include <optional>

#include <gpubridge/compiled_code.hpp>
#include <gpubridge/source.hpp>

namespace gpubridge::messages {

/// A warning at the first place where a program names a class of `std` that NVRTC lays out
/// otherwise than the host and nvcc do.
std::optional<diagnostic> foreign_layout_in(const source& code);

} // namespace gpubridge::messages
