#pragma once

// What lies around a buffer, so that an ordinary overrun ends before it meets another:
//
//     | margin  guard | buffer | guard  margin |
//
// An ordinary overrun is that of a launch which is rounded up to whole blocks, and whose kernel
// does not check its index. Only guarded memory has the guards, which hold a known pattern. A
// longer overrun, from either side, has to cross one of them to get to the buffer.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include <gpubridge/error.hpp>

namespace gpubridge::gpu {

inline constexpr std::size_t guard_bytes = 256;

/// Both include the guard, and `before_bytes` is a multiple of 256.
struct margins {
  std::uint64_t before_bytes = 0;
  std::uint64_t after_bytes = 0;

  /// A buffer with these margins, as a multiple of 256.
  std::uint64_t around(std::uint64_t size_bytes) const;
};

/// Guarded buffers may be very many, so the smallest get less.
margins margins_for(std::uint64_t size_bytes, bool is_guarded);

/// What a buffer that takes `real_bytes` counts against a limit. Overhead of up to an eighth is
/// let off, so that a large buffer counts as its size.
inline std::uint64_t counted_bytes(std::uint64_t size_bytes, std::uint64_t real_bytes) {
  return std::max(size_bytes, real_bytes - size_bytes / 8);
}

std::span<const std::byte, guard_bytes> guard_pattern();

/// Takes what the two guards of a buffer hold now, and fails with `errc::corrupt`.
result<void> check_guards(const std::byte* before, const std::byte* after,
                          std::uint64_t size_bytes);

} // namespace gpubridge::gpu
