#pragma once

#include <gpubridge/grain_type.hpp>

namespace gpubridge::actors {

inline constexpr const char* compiler_grain_name = "gpubridge.compiler";

/// The compiler pool as a stateless worker, for callers that go by name.
grain_type compiler_grain();

} // namespace gpubridge::actors
