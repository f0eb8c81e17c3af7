#include "client/arrays/statistics/summary.hpp"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "client/arrays/reduction/partial.hpp"
#include "client/queues/step_builder.hpp"

namespace gpubridge::client {

namespace {

// As in summaries.cu.
constexpr std::uint64_t leaf_rows = 128;
constexpr std::uint64_t merged_rows = 16;
constexpr std::uint64_t warp_lanes = 32;
constexpr std::uint32_t block_threads = 256;

/// A shorter last axis gets a thread for each result, and not a warp.
constexpr std::uint64_t min_warp_length = 64;
/// Each length up to this has a kernel of its own.
constexpr std::uint64_t max_short_length = 16;
/// The states of one thread, where it takes several columns.
constexpr std::uint64_t max_thread_bytes = 128;

std::string entries_for(const formula_code& values, std::string_view leaves,
                        std::uint64_t state_bytes, const summary_rule& rule) {
  const auto entry = [&](const std::string& head, const std::string& call) {
    return entry_text(
        fmt::format("__launch_bounds__(block_threads) {}{}void* __restrict__ out, u64 stride, "
                    "void* status)",
                    head, rule.parameters),
        fmt::format("auto rule = {}; if (!rule.is_over()) summarising<decltype(rule), {}>(rule, "
                    "{{out, stride, (u64*)status}}).{};",
                    rule.instance, state_bytes, call));
  };
  return entry(fmt::format("take_leaves({}u64 outer, u64 count, u64 width, u64 inner, u64 first, ",
                           values.parameters()),
               fmt::format("{}({}, {})", leaves, values.instance(),
                           leaves == "tiles" ? "count, first"
                                             : "{outer, count, width, inner, first}")) +
         entry("merge_states(const void* states, u64 outer, u64 rows, u64 width, ",
               "merge(states, outer, rows, width)");
}

} // namespace

result<axis_split> axis_split::of(std::vector<std::uint64_t> axes, int axis) {
  const auto count = std::ssize(axes);
  if (axis < -count || axis >= count) {
    return fail(errc::invalid_argument,
                fmt::format("an array of the shape {} has no axis {}", shape_text(axes), axis));
  }
  const auto own = axes.begin() + (axis < 0 ? axis + count : axis);
  axis_split made{.length = *own, .is_first = own == axes.begin()};
  std::for_each(own + 1, axes.end(), [&](std::uint64_t length) { made.inner *= length; });
  axes.erase(own);
  made.other_axes = std::move(axes);
  return made;
}

summary::summary(const cluster& owner, formula_code values, std::span<const statistic> wanted,
                 const std::optional<axis_split>& along, const summary_rule& rule)
    : values_(std::move(values)), wanted_(values_, wanted, !along),
      state_bytes_(rule.state_bytes.value_or(wanted_.state_bytes)),
      plan_(plan_for(values_, state_bytes_, along)),
      kernels_(owner, {states_text(), summaries_text(), rule.text},
               values_.definition() + wanted_.definition +
                   entries_for(values_, plan_.leaves, state_bytes_, rule)) {}

summary::plan summary::plan_for(const formula_code& values, std::uint64_t state_bytes,
                                const std::optional<axis_split>& along) {
  if (!along || (along->is_first && along->inner == 1)) {
    return {"tiles", block_threads, 1, 1, 1, tile_bytes / 16 * values.per_load()};
  }
  const auto inner = along->inner;
  if (inner == 1 && along->length >= min_warp_length) {
    return {"lanes", warp_lanes, 1, warp_lanes, 1, leaf_rows * warp_lanes};
  }
  if (inner == 1 && along->length <= max_short_length) {
    return {fmt::format("short_rows<{}>", along->length), 1, 1, 1, 1, leaf_rows};
  }
  // Several short rows count as one, so that a warp's loads are neighbours.
  const auto joined =
      std::min(groups_of(block_threads, inner), groups_of(along->length, leaf_rows));
  const auto width = joined * inner;
  if (width < warp_lanes) {
    return {"narrow", width, inner, width, width, leaf_rows * width};
  }
  const auto each = std::bit_floor(
      std::clamp<std::uint64_t>(max_thread_bytes / state_bytes, 1, width / warp_lanes));
  return {fmt::format("wide<{}>", each),
          groups_of(width, each * warp_lanes) * warp_lanes,
          inner,
          width,
          width,
          leaf_rows * width};
}

result_sink summary::sink_for(const queue& on, std::uint64_t slabs, bool is_read_whole) const {
  return {on, wanted_.count, slabs * plan_.inner, wanted_.result_bytes, is_read_whole};
}

std::optional<spread> summary::step(const spread& units, std::uint64_t group, std::uint64_t width,
                                    std::uint64_t slabs, const result_sink* to,
                                    const launcher& launch) const {
  const auto owners = units.in_groups(group);
  if (to != nullptr && units.end() <= group) {
    std::vector<argument> sink;
    to->add_arguments(sink);
    launch(owners.front().front(), sink);
    return std::nullopt;
  }
  const auto each_bytes = slabs * width * state_bytes_;
  spread states{{each_bytes}, {}};
  for (const auto& owned : owners) {
    if (owned.empty()) {
      continue;
    }
    const auto& on = owned.front().commands;
    const auto first = owned.front().first / group;
    const auto rows = groups_of(owned.back().first + owned.back().count, group) - first;
    const auto out = allocate_for_overwrite(on, dtype::opaque, rows * each_bytes);
    for (const auto& each : owned) {
      const auto skipped_bytes = ((each.first / group) - first) * each_bytes;
      const auto rest = out.slice_bytes(skipped_bytes, out.size_bytes() - skipped_bytes);
      launch(each, std::array<argument, 3>{rest, each_bytes, nullptr});
    }
    states.parts.push_back({on, first, rows, {out}});
  }
  return states;
}

std::optional<spread> summary::take_leaves(const spread& elements, std::uint64_t slabs,
                                           const result_sink* to, std::uint64_t first) const {
  const auto kernel = kernels_["take_leaves"];
  return step(elements, plan_.leaf_elements, plan_.state_width, slabs,
              has_last_row() ? to : nullptr,
              [&](const stretch& own, std::span<const argument> sink) {
                const std::uint64_t first_index = (first + own.first) / plan_.inner;
                std::vector<argument> arguments;
                values_.add_arguments(arguments, own.buffers);
                arguments.insert(arguments.end(),
                                 {slabs, own.count, plan_.width, plan_.inner, first_index});
                add_rule_arguments_(own.commands, arguments);
                arguments.insert(arguments.end(), sink.begin(), sink.end());
                const auto leaves = slabs * groups_of(own.count, plan_.leaf_elements);
                own.commands.launch_with(
                    kernel, blocks_for(leaves * plan_.threads_a_leaf, block_threads, 1), arguments);
              });
}

std::optional<spread> summary::merge_rows(std::optional<spread> states, std::uint64_t width,
                                          std::uint64_t slabs, const result_sink* to) const {
  while (states && (to != nullptr || states->end() > 1)) {
    states = step(*states, merged_rows, width, slabs, to,
                  [&](const stretch& own, std::span<const argument> sink) {
                    std::vector<argument> arguments{own.buffers[0], slabs, own.count, width};
                    add_rule_arguments_(own.commands, arguments);
                    arguments.insert(arguments.end(), sink.begin(), sink.end());
                    const auto threads = slabs * groups_of(own.count, merged_rows) * width;
                    own.commands.launch_with(kernels_["merge_states"],
                                             blocks_for(threads, block_threads, 1), arguments);
                  });
  }
  return states;
}

any_buffer summary::conclude(std::optional<spread> states, std::uint64_t slabs,
                             const result_sink* to) const {
  states = merge_rows(std::move(states), plan_.state_width, slabs, has_last_row() ? to : nullptr);
  if (states && to != nullptr) {
    // The rows that counted as one.
    states->unit_bytes = {slabs * plan_.inner * state_bytes_};
    states->parts.front().count = plan_.state_width / plan_.inner;
    states = merge_rows(std::move(states), plan_.inner, slabs, to);
  }
  return states ? states->parts.front().buffers[0] : any_buffer(nullptr);
}

any_buffer summary::reduce(const spread& elements, const result_sink* to,
                           std::uint64_t first) const {
  return conclude(take_leaves(elements, 1, to, first), 1, to);
}

void summary::reduce_slabs(stretch elements, std::uint64_t slabs, const result_sink& to) const {
  // A unit is an element of each slab.
  spread all;
  for (const auto& each : elements.buffers) {
    all.unit_bytes.push_back(each.size_bytes() / elements.count);
  }
  all.parts.push_back(std::move(elements));
  conclude(take_leaves(all, slabs, &to, 0), slabs, &to);
}

any_buffer summary::merge(const queue& on, const any_buffer& states, const result_sink* to) const {
  return conclude(spread{{row_bytes()}, {{on, 0, states.size_bytes() / row_bytes(), {states}}}}, 1,
                  to);
}

} // namespace gpubridge::client
