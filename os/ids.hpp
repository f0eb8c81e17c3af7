#pragma once

// Numbers that tell things apart. On a simulated thread they follow from the seed.

#include <cstdint>

namespace gpubridge::os {

/// From `least` to `most`, and not to be guessed.
std::uint64_t random_number(std::uint64_t least = 0, std::uint64_t most = UINT64_MAX);

/// Greater than 0, and than all that this process has had.
std::uint64_t next_id();

} // namespace gpubridge::os
