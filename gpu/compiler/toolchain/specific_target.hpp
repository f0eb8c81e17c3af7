#pragma once

// From sm_90 on, some instructions of a GPU exist only under a suffixed target: wgmma needs sm_90a.
// A device's target has no suffix, and code is built for the suffixed one where it needs that.

#include <optional>
#include <string>
#include <string_view>

#include <gpubridge/source.hpp>

namespace gpubridge::gpu::compiler {

/// "sm_90a" for "sm_90". Nothing for a target that has a suffix, or cannot have one.
std::optional<std::string> specific_architecture(std::string_view architecture);

/// Whether a source tests the macros of the suffixed target. It would compile without that target,
/// but leave out the code that they guard.
bool tests_specific_macros(const source& code, std::string_view architecture);

/// Whether the suffixed target may have what a compiler's errors miss.
bool misses_instructions(std::string_view errors);

/// What to assemble or link `ptx` for, on a GPU of `architecture`.
std::string architecture_for(std::string_view ptx, const std::string& architecture);

/// Adds the suffix to the `.target` of PTX that was made for just that GPU. False for other PTX.
bool make_specific(std::string& ptx, std::string_view architecture);

} // namespace gpubridge::gpu::compiler
