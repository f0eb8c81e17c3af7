#pragma once

// Structs of the sizes at which the arrays' kernels change their ways.

#include <cstdint>

#include <gpubridge/capture.hpp>

namespace gpubridge::test {

// NOLINTBEGIN(*-avoid-c-arrays): device code has no std::array.
GPUBRIDGE_STRUCT(bytes_3, { std::uint8_t parts[3]; });
GPUBRIDGE_STRUCT(bytes_12, { std::uint32_t parts[3]; });
GPUBRIDGE_STRUCT(bytes_16, { std::uint32_t parts[4]; });
GPUBRIDGE_STRUCT(bytes_32, { std::uint32_t parts[8]; });
GPUBRIDGE_STRUCT(bytes_36, { std::uint32_t parts[9]; });
GPUBRIDGE_STRUCT(bytes_19, { std::uint8_t parts[19]; });
GPUBRIDGE_STRUCT(bytes_256, { std::uint32_t parts[64]; });
GPUBRIDGE_STRUCT(bytes_300, { std::uint32_t parts[75]; });
// NOLINTEND(*-avoid-c-arrays)

/// Takes 32 pairs as maps x -> scale * x + shift, whose composition depends on the order.
GPUBRIDGE_FUNCTION(compose_all, (bytes_256 f, bytes_256 g)->bytes_256, {
  for (int i = 0; i < 64; i += 2) {
    f.parts[i] *= g.parts[i];
    f.parts[i + 1] = g.parts[i] * f.parts[i + 1] + g.parts[i + 1];
  }
  return f;
});

} // namespace gpubridge::test
