#include "gpu/cpu/runtime/zone_allocator.hpp"

#include <algorithm>
#include <bit>

#include <sys/mman.h>

#include "gpu/cpu/alignment.hpp"
#include "gpu/cpu/runtime/machine.hpp"

namespace gpubridge::gpu::cpu {
namespace {

/// So that a few thousand clients fit, unless addresses are short.
std::uint64_t zone_bytes_for(std::uint64_t space_bytes) {
  return std::clamp(std::bit_floor(space_bytes / 4096), 4 * huge_page_bytes, 32 * huge_page_bytes);
}

/// Freed pages that a zone keeps for its next buffers.
constexpr std::uint64_t max_kept_bytes = std::uint64_t{2} << 20U;

/// Buffers that all started at a huge page would compete for the same lines of the cache.
std::uint64_t stagger(std::uint64_t offset) {
  return offset / huge_page_bytes % 61 * 256;
}
constexpr std::uint64_t max_lead_bytes = overread_bytes + std::uint64_t{60} * 256;

std::span<std::byte> advise_on_pages(std::span<std::byte> range, int advice) {
  const auto page = page_bytes();
  const auto start = reinterpret_cast<std::uintptr_t>(range.data());
  const auto skipped = round_up(start, page) - start;
  if (range.size() < skipped + page) {
    return range.first(0);
  }
  const auto pages = range.subspan(skipped, (range.size() - skipped) / page * page);
  return ::madvise(pages.data(), pages.size(), advice) == 0 ? pages : range.first(0);
}

} // namespace

std::span<std::byte> drop_pages(std::span<std::byte> range) {
  return advise_on_pages(range, MADV_DONTNEED);
}

std::span<std::byte> offer_pages(std::span<std::byte> range) {
  return advise_on_pages(range, MADV_FREE);
}

zone_allocator::zone_allocator(std::span<std::byte> space)
    : space_(space), zone_bytes_(zone_bytes_for(space.size())), spans_(space.size()) {}

std::optional<std::uint64_t> zone_allocator::take(std::uint64_t client, std::uint64_t size_bytes) {
  if (size_bytes > zone_bytes_ / 4) {
    const auto alone = open(client, size_bytes);
    return alone != zones_.end() ? take_from(alone->second, size_bytes) : std::nullopt;
  }
  const auto first = packed_.lower_bound({client, 0});
  const auto end = packed_.upper_bound({client, UINT64_MAX});
  for (auto each = end; each != first;) {
    const std::uint64_t offset = (--each)->second;
    if (const auto taken = take_from(zones_.at(offset), size_bytes)) {
      empty_ = empty_ == offset ? std::nullopt : empty_;
      return taken;
    }
  }
  const auto fresh = open(client, zone_bytes_ - max_lead_bytes);
  if (fresh == zones_.end()) {
    return std::nullopt;
  }
  // A client with a few bytes should not cost a huge page.
  if (first == end) {
    fresh->second.starts_with_small_pages = true;
    ::madvise(space_.data() + fresh->first, huge_page_bytes, MADV_NOHUGEPAGE);
  }
  packed_.emplace(client, fresh->first);
  return take_from(fresh->second, size_bytes);
}

std::optional<std::uint64_t> zone_allocator::take_from(zone& own, std::uint64_t size_bytes) {
  const auto taken = own.ranges.take(size_bytes);
  if (!taken) {
    return std::nullopt;
  }
  own.kept_bytes -= std::min(own.kept_bytes, size_bytes);
  return own.first + *taken;
}

zone_allocator::zone_map::iterator zone_allocator::open(std::uint64_t client,
                                                        std::uint64_t capacity_bytes) {
  const auto span_bytes =
      round_up(capacity_bytes + max_lead_bytes, huge_page_bytes) + zone_bytes_ / 4;
  const auto offset = spans_.take(span_bytes);
  if (!offset) {
    return zones_.end();
  }
  return zones_
      .emplace(*offset, zone{client, span_bytes, *offset + overread_bytes + stagger(*offset),
                             range_allocator(capacity_bytes)})
      .first;
}

void zone_allocator::give_back(std::uint64_t offset, std::uint64_t size_bytes, bool has_pages) {
  const auto found = std::prev(zones_.upper_bound(offset));
  zone& own = found->second;
  own.ranges.give_back(offset - own.first, size_bytes);
  const bool is_empty = own.ranges.extent_bytes() == 0;
  if (is_empty && !packed_.contains({own.client, found->first})) {
    close(found);
    return;
  }
  own.kept_bytes += has_pages ? size_bytes : 0;
  if (own.kept_bytes > max_kept_bytes) {
    own.kept_bytes = 0;
    own.ranges.for_each_free([&](std::uint64_t start, std::uint64_t free_bytes) {
      drop_pages(space_.subspan(own.first + start, free_bytes));
    });
  }
  if (const auto earlier = is_empty ? std::exchange(empty_, found->first) : std::nullopt) {
    close(zones_.find(*earlier));
  }
}

void zone_allocator::close(zone_map::iterator unused) {
  const auto& [offset, own] = *unused;
  // A stray kernel may have touched the gap.
  drop_pages(space_.subspan(offset, own.span_bytes));
  if (own.starts_with_small_pages) {
    ::madvise(space_.data() + offset, huge_page_bytes, MADV_HUGEPAGE);
  }
  packed_.erase({own.client, offset});
  spans_.give_back(offset, own.span_bytes);
  zones_.erase(unused);
}

std::uint64_t zone_allocator::extent_bytes() const {
  const auto last = std::find_if(zones_.rbegin(), zones_.rend(), [](const auto& each) {
    return each.second.ranges.extent_bytes() > 0;
  });
  return last != zones_.rend() ? last->second.first + last->second.ranges.extent_bytes() : 0;
}

} // namespace gpubridge::gpu::cpu
