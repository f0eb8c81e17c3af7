#include "client/arrays/statistics/record_sorter.hpp"

#include <bit>

#include <fmt/core.h>

#include "client/arrays/joint_job.hpp"
#include "client/arrays/scanner.hpp"
#include "client/queues/step_builder.hpp"

namespace gpubridge::client {

namespace {

// As in sorting.cu.
constexpr std::uint64_t sorted_chunk = 16384;
constexpr std::uint32_t max_digit_bits = 11;
constexpr std::uint32_t by_splitters = 64;

std::string entries_for(std::uint32_t words, std::uint32_t lanes) {
  const auto entry = [&](const char* name, bool moves) {
    return entry_text(
        fmt::format("{}(const void* from, u64 count, unsigned word, unsigned shift, unsigned "
                    "digits, u64 least, const void* splitters, void* counts, void* to)",
                    name),
        fmt::format("sort_pass<{}, {}, {}>((const u64*)from, count, {{word, shift, digits, least, "
                    "(const u64*)splitters}}, (u64*)counts, (u64*)to);",
                    lanes, words, moves));
  };
  return entry("count_records", false) + entry("move_records", true) +
         entry_text("pick_places(const void* from, void* places, u64 count)",
                    "pick_words((const u64*)from, (u64*)places, count);");
}

} // namespace

std::uint32_t team_lanes(const queue& on) {
  return on.device().info().target.is_cpu() ? 1 : 32;
}

record_sorter::record_sorter(const cluster& owner, queue on, std::uint32_t words,
                             std::uint32_t lanes)
    : owner_(owner), on_(std::move(on)), words_(words), lanes_(lanes),
      kernels_(owner, {sorting_text()}, entries_for(words, lanes)) {}

std::uint64_t record_sorter::count_in(const any_buffer& records) const {
  return records.size_bytes() / sizeof(std::uint64_t) / words_;
}

any_buffer record_sorter::pass(const any_buffer& from, const digit_rule& rule,
                               const any_buffer& to) const {
  const auto count = count_in(from);
  const auto shape = blocks_for(count, lanes_, sorted_chunk / lanes_);
  auto counts = allocate_for_overwrite(on_, dtype::u64, std::uint64_t{shape.grid.x} * rule.digits);
  const std::array<argument, 9> arguments{
      from, count, rule.word, rule.shift, rule.digits, rule.least, rule.splitters, counts, to};
  on_.launch_with(kernels_["count_records"], shape, arguments);
  sum_counts(owner_, on_, counts);
  on_.launch_with(kernels_["move_records"], shape, arguments);
  return counts;
}

any_buffer record_sorter::sorted(any_buffer records, std::uint32_t word,
                                 const word_range& range) const {
  if (range.most <= range.least || count_in(records) < 2) {
    return records;
  }
  const auto bits = static_cast<std::uint32_t>(std::bit_width(range.most - range.least));
  const auto each = static_cast<std::uint32_t>(groups_of(bits, groups_of(bits, max_digit_bits)));
  auto spare = allocate_for_overwrite(on_, dtype::opaque, records.size_bytes());
  for (std::uint32_t shift = 0; shift < bits; shift += each) {
    pass(records, {word, shift, 1U << each, range.least}, spare);
    std::swap(records, spare);
  }
  return records;
}

std::pair<any_buffer, any_buffer>
record_sorter::split(const any_buffer& records, const std::vector<std::uint64_t>& splitters) const {
  const auto parts = static_cast<std::uint32_t>(splitters.size() + 1);
  auto moved = allocate_for_overwrite(on_, dtype::opaque, records.size_bytes());
  const auto sums = pass(records, {0, by_splitters, parts, 0, on_.upload(splitters)}, moved);
  std::vector<std::uint64_t> places;
  for (std::uint64_t part = 1; part <= parts; ++part) {
    places.push_back((part * groups_of(count_in(records), sorted_chunk)) - 1);
  }
  return {std::move(moved), pick(sums, places)};
}

any_buffer record_sorter::pick(const any_buffer& from,
                               const std::vector<std::uint64_t>& places) const {
  any_buffer picked = on_.upload(places);
  const std::uint64_t count = places.size();
  on_.launch_with(kernels_["pick_places"], blocks_for(count, 32, 1),
                  std::array<argument, 3>{from, picked, count});
  return picked;
}

} // namespace gpubridge::client
