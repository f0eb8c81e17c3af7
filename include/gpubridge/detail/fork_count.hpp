#pragma once

#include <cstdint>

namespace gpubridge::detail {

/// Grows in the child of each `fork`. What was made at another count is the parent's: its threads
/// are not here, its locks may be held for good, and its sockets are shared with the parent.
extern std::uint32_t fork_count;

} // namespace gpubridge::detail
