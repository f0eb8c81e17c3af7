#pragma once

#include <vector>

#include <gpubridge/native_function.hpp>

namespace gpubridge::gpu::libraries {

/// `gemm` in all its types, for the use of one device. Its library is loaded at the first call, and
/// looked for again by the next if that fails.
std::vector<native_function> gemm_functions();

} // namespace gpubridge::gpu::libraries
