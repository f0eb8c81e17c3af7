#include "gpu/memory/margins.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include <fmt/core.h>

namespace gpubridge::gpu {
namespace {

constexpr std::uint64_t max_block_threads = 1024;
/// A block of floats, and one of the widest built-in vectors.
constexpr std::uint64_t narrow_block_bytes = max_block_threads * 4;
constexpr std::uint64_t wide_block_bytes = max_block_threads * 16;

std::uint64_t aligned(std::uint64_t size_bytes) {
  constexpr std::uint64_t step = 256;
  return (size_bytes + step - 1) / step * step;
}

/// Irregular, so that neither a constant nor arithmetic on what is there leaves all of it alone.
constexpr auto pattern = [] {
  std::array<std::byte, guard_bytes> made{};
  for (std::uint32_t state = 1; std::byte & each : made) {
    state = state * 1'664'525 + 1'013'904'223;
    each = static_cast<std::byte>((state >> 24U) % 254 + 1);
  }
  return made;
}();

} // namespace

std::uint64_t margins::around(std::uint64_t size_bytes) const {
  return before_bytes + aligned(size_bytes + after_bytes);
}

margins margins_for(std::uint64_t size_bytes, bool is_guarded) {
  // A block of 32 by 32 overshoots a square matrix of floats by up to 32 rows, and a stencil reads
  // a row or two before it.
  const auto row_bytes = static_cast<std::uint64_t>(2 * std::sqrt(static_cast<double>(size_bytes)));
  if (!is_guarded) {
    return {aligned(std::max(narrow_block_bytes, 2 * row_bytes)),
            std::max(wide_block_bytes, 32 * row_bytes)};
  }
  const auto block_bytes =
      std::max(narrow_block_bytes, 16 * std::min(size_bytes, max_block_threads));
  return {aligned(std::max(guard_bytes, 2 * row_bytes)), std::max(block_bytes, 32 * row_bytes)};
}

std::span<const std::byte, guard_bytes> guard_pattern() {
  return pattern;
}

result<void> check_guards(const std::byte* before, const std::byte* after,
                          std::uint64_t size_bytes) {
  const bool starts_whole = std::memcmp(before, pattern.data(), guard_bytes) == 0;
  if (starts_whole && std::memcmp(after, pattern.data(), guard_bytes) == 0) {
    return {};
  }
  return fail(
      errc::corrupt,
      fmt::format(
          "the guard bytes {} a buffer of {} bytes are damaged: a kernel has "
          "written out of bounds, so its contents cannot be trusted. That may have been a kernel "
          "of another grain or client on this device; gpubridge run --check finds such writes",
          starts_whole ? "after" : "before", size_bytes),
      outcome::unknown);
}

} // namespace gpubridge::gpu
