#pragma once

// PTX that `read_source` got from nvcc, with the file behind it.

#include <optional>
#include <string>

#include <gpubridge/compiled_code.hpp>

namespace gpubridge::client {

/// `ptx`, which remembers that it was made from `original`.
source made_from(source original, source ptx);

/// The CUDA C++ behind `code`, with its options; nothing if there is none, or if the PTX has been
/// changed since.
std::optional<source> original_of(const source& code);

/// Whether `ptx` is what nvcc would make for `target`.
bool is_made_for(std::string_view ptx, const compile_target& target);

/// The kernels of `ptx`, with only their names.
compiled_code kernels_of(std::string_view ptx);

} // namespace gpubridge::client
