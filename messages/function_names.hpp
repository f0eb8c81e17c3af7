#pragma once

// What both ends know of native functions. Only a node knows their parameters.

#include <cstddef>
#include <string_view>

#include <gpubridge/error.hpp>

namespace gpubridge::messages {

/// Every node has it, and no application may take the name.
inline constexpr std::string_view gemm_function = "gemm";

result<void> check_function_name(std::string_view name);

/// Whether a buffer at that place among a call's arguments has to count as written.
constexpr bool may_write(std::string_view function, std::size_t position) {
  return function != gemm_function || position >= 2;
}

} // namespace gpubridge::messages
