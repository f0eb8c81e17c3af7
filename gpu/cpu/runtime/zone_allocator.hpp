#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "gpu/cpu/runtime/range_allocator.hpp"

namespace gpubridge::gpu::cpu {

inline constexpr std::uint64_t huge_page_bytes = std::uint64_t{2} << 20U;

/// This much before and after a zone's buffers is its own, so reading there is harmless.
inline constexpr std::uint64_t overread_bytes = std::uint64_t{256} << 10U;

/// Returns the whole pages of a range to the system, and gives those, which now read as zeros.
std::span<std::byte> drop_pages(std::span<std::byte> range);
/// The same, but each keeps its content until the system needs it.
std::span<std::byte> offer_pages(std::span<std::byte> range);

/// Places buffers in a mapping, so that different clients' are far apart, and returns freed pages
/// to the system.
///
/// A client's small buffers are packed into zones of its own, and a large one is a zone by itself.
/// After each zone comes a gap of several MiB, which costs addresses and no memory.
class zone_allocator {
public:
  /// `space` starts at a huge page.
  explicit zone_allocator(std::span<std::byte> space);

  /// An offset in the space. The size is a multiple of 256.
  std::optional<std::uint64_t> take(std::uint64_t client, std::uint64_t size_bytes);
  /// `has_pages` is false if the caller has dropped them.
  void give_back(std::uint64_t offset, std::uint64_t size_bytes, bool has_pages);

  /// Where the last range ends.
  std::uint64_t extent_bytes() const;

private:
  struct zone {
    std::uint64_t client = 0;
    /// With its gap.
    std::uint64_t span_bytes = 0;
    /// Where its ranges start.
    std::uint64_t first = 0;
    range_allocator ranges;
    /// About how much is free but still has its pages.
    std::uint64_t kept_bytes = 0;
    bool starts_with_small_pages = false;
  };
  using zone_map = std::map<std::uint64_t, zone>;

  /// The end if there is no room.
  zone_map::iterator open(std::uint64_t client, std::uint64_t capacity_bytes);
  void close(zone_map::iterator unused);
  static std::optional<std::uint64_t> take_from(zone& own, std::uint64_t size_bytes);

  std::span<std::byte> space_;
  std::uint64_t zone_bytes_;
  range_allocator spans_;
  /// By their offsets.
  zone_map zones_;
  /// The client and the offset of each zone for small buffers.
  std::set<std::pair<std::uint64_t, std::uint64_t>> packed_;
  /// The last of those to become empty stays, for a loop that makes and drops one buffer.
  std::optional<std::uint64_t> empty_;
};

} // namespace gpubridge::gpu::cpu
