// The stages of a reduction by key; kernels/grouping.cu has the method. The records stay on the
// nodes. Between two stages the client learns only how many there are, to size the next buffers.

#include "client/arrays/statistics/grouping.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include <fmt/core.h>

#include <gpubridge/collective.hpp>

#include "client/arrays/moving.hpp"
#include "client/arrays/scanner.hpp"
#include "client/arrays/statistics/record_sorter.hpp"
#include "client/queues/step_builder.hpp"

namespace gpubridge::client {

namespace {

// As in grouping.cu.
constexpr std::uint64_t leaf_keys = 2048;
constexpr std::uint64_t finished_chunk = 1024;

constexpr std::uint64_t word_bytes = sizeof(std::uint64_t);
/// The keys that each shard shows, from which the devices' ranges are chosen.
constexpr std::size_t sample_size = 512;

using words = std::vector<std::uint64_t>;

/// What a shard reports of its leaves.
struct leaf_report {
  /// As `bounds`, for the keys and for the values.
  std::array<std::array<std::uint64_t, 2>, 2> bounds{};
  std::uint64_t records = 0;
};

struct group_plan {
  bool sorts_values() const { return !wanted.quantiles.empty(); }
  std::uint64_t record_bytes() const { return word_bytes + wanted.state_bytes; }
  std::uint32_t record_words() const {
    return static_cast<std::uint32_t>(record_bytes() / word_bytes);
  }
  std::uint64_t kept_keys() const { return sorts_values() ? 0 : leaf_keys; }

  kernel_family kernels(const cluster& owner, std::uint32_t lanes) const {
    const auto* const by = std::get_if<formula_code>(&keys);
    const auto operands =
        values.parameters() + (by != nullptr ? by->parameters() : "u64 slab, u64 inner, ") +
        "u64 count, u64 first, u64 skipped, void* tables, void* counts, void* out";
    const auto both = (by != nullptr ? by->instance() : "axis_keys{first, slab, inner}") + ", " +
                      values.instance() +
                      ", count, first, skipped + blockIdx.x, tables, (u64*)counts";
    const auto steps =
        fmt::format("grouping<{}, state, {}, {}>::", lanes, record_words(), kept_keys());
    return {
        owner,
        {states_text(), sorting_text(), grouping_text()},
        values.definition() + (by != nullptr ? by->definition() : "") + wanted.definition +
            entry_text("combine_leaves(" + operands + ")",
                       steps + "combine(" + both + ", (bounds*)out);") +
            entry_text("emit_records(" + operands + ")", steps + "emit(" + both + ", out);") +
            entry_text("count_keys(const void* sorted, u64 count, void* counts)",
                       steps + "count_keys(sorted, count, (u64*)counts);") +
            entry_text("finish_keys(const void* sorted, u64 count, const void* ends, const "
                       "void* wanted, unsigned quantiles, void* out, u64 stride, void* status)",
                       fmt::format("{}finish<{}, given>(sorted, count, (const u64*)ends, (const "
                                   "quantile*)wanted, quantiles, {{out, stride, (u64*)status}});",
                                   steps, by != nullptr ? "keys" : "axis_keys"))};
  }

  group_keys keys;
  formula_code values;
  wanted_code wanted;
  grouping_options options;
};

/// One attempt. Its stages run one after another, on any thread.
class group_job : public std::enable_shared_from_this<group_job> {
public:
  group_job(group_plan plan, joint_view view) : plan_(std::move(plan)), view_(std::move(view)) {
    auto owners = view_.by_elements().in_groups(keyed_leaf);
    for (auto& part : view_.rows.parts) {
      const auto lanes = plan_.options.lanes != 0 ? plan_.options.lanes : team_lanes(part.commands);
      workers_.push_back({part.commands,
                          lanes,
                          plan_.kernels(view_.owner, lanes),
                          {view_.owner, part.commands, plan_.record_words(), lanes},
                          std::move(owners[workers_.size()])});
      part.buffers.clear();
    }
  }

  future<joint_result> combine() {
    std::vector<any_buffer> reports;
    for (auto& each : workers_) {
      std::uint64_t leaves = 0;
      for (const auto& run : each.elements) {
        leaves += groups_of(run.count, keyed_leaf);
      }
      each.tables = allocate_for_overwrite(each.on, dtype::opaque, leaves * table_bytes());
      each.counts = each.on.allocate(dtype::u64, std::max<std::uint64_t>(leaves, 1));
      const auto& report = reports.emplace_back(each.on.allocate(dtype::u64, 5));
      launch_on_leaves(each, "combine_leaves", report);
      each.on.copy(sum_counts(view_.owner, each.on, each.counts),
                   report.slice_bytes(offsetof(leaf_report, records), word_bytes));
    }
    return then(reports, &group_job::emit);
  }

private:
  struct worker {
    queue on;
    std::uint32_t lanes;
    kernel_family kernels;
    record_sorter sorter;
    std::vector<stretch> elements;
    any_buffer tables = nullptr;
    /// The sums of the leaves' records, and later of the chunks' keys.
    any_buffer counts = nullptr;
    any_buffer records = nullptr;
  };

  using stage = future<joint_result> (group_job::*)(const std::vector<bytes>&);

  future<joint_result> then(const std::vector<any_buffer>& wanted, stage next) {
    return view_.read_then(wanted, std::bind_front(next, shared_from_this()));
  }

  std::uint64_t table_bytes() const { return plan_.kept_keys() * plan_.record_bytes(); }
  std::uint64_t count_in(const worker& each) const {
    return each.records.size_bytes() / plan_.record_bytes();
  }

  std::uint64_t earlier_count() const {
    return plan_.options.earlier.size() / plan_.record_bytes();
  }

  std::uint64_t earlier_key(std::uint64_t index) const {
    std::uint64_t key = 0;
    std::memcpy(&key, &plan_.options.earlier.span()[index * plan_.record_bytes()], sizeof key);
    return key;
  }

  /// The records of earlier batches that belong to the devices before that one.
  std::uint64_t earlier_before(std::size_t to) const {
    if (to == 0 || to > splitters_.size()) {
      return to == 0 ? 0 : earlier_count();
    }
    std::uint64_t first = 0;
    for (auto end = earlier_count(); first < end;) {
      const auto middle = first + ((end - first) / 2);
      earlier_key(middle) < splitters_[to - 1] ? first = middle + 1 : end = middle;
    }
    return first;
  }

  void launch_on_leaves(const worker& each, const std::string& entry, const any_buffer& out) const {
    for (std::uint64_t skipped = 0; const auto& run : each.elements) {
      const std::span buffers(run.buffers);
      const auto first = plan_.options.first + run.first;
      std::vector<argument> arguments;
      plan_.values.add_arguments(arguments, buffers);
      const auto* const along = std::get_if<axis_split>(&plan_.keys);
      const std::uint64_t slab = along != nullptr ? along->length * along->inner : 0;
      if (along != nullptr) {
        arguments.insert(arguments.end(), {slab, along->inner});
      } else {
        std::get<formula_code>(plan_.keys)
            .add_arguments(arguments, buffers.subspan(plan_.values.array_count()));
      }
      arguments.insert(arguments.end(), {run.count, first, skipped, each.tables, each.counts, out});
      const auto shape = blocks_for(run.count, each.lanes, keyed_leaf / each.lanes);
      each.on.launch_with(each.kernels[entry], shape, arguments);
      skipped += shape.grid.x;
    }
  }

  future<joint_result> emit(const std::vector<bytes>& reports) {
    std::uint64_t total = 0;
    for (std::size_t index = 0; index < workers_.size(); ++index) {
      auto& each = workers_[index];
      const auto found = detail::values_in<leaf_report>(reports[index]).front();
      for (std::size_t word = 0; word < ranges_.size(); ++word) {
        ranges_.at(word) = {std::min(ranges_.at(word).least, ~found.bounds.at(word)[1]),
                            std::max(ranges_.at(word).most, found.bounds.at(word)[0])};
      }
      total += found.records;
      each.records =
          allocate_for_overwrite(each.on, dtype::opaque, found.records * plan_.record_bytes());
      launch_on_leaves(each, "emit_records", each.records);
      each.elements.clear();
      each.tables = nullptr;
    }
    if (earlier_count() != 0) {
      ranges_[0] = {std::min(ranges_[0].least, earlier_key(0)),
                    std::max(ranges_[0].most, earlier_key(earlier_count() - 1))};
    } else if (workers_.size() == 1) {
      return sort();
    }
    if (workers_.size() == 1 || total == 0 ||
        (total + earlier_count()) * plan_.record_bytes() <= plan_.options.gathered_bytes) {
      std::vector<words> ends;
      ends.reserve(workers_.size());
      for (const auto& each : workers_) {
        ends.emplace_back(workers_.size(), count_in(each));
      }
      return exchange(ends);
    }
    std::vector<any_buffer> samples;
    std::mt19937_64 random; // NOLINT(cert-msc*): only the cut of the result depends on it
    for (const auto& each : workers_) {
      words places(count_in(each) != 0 ? sample_size : 0);
      std::ranges::generate(places,
                            [&] { return random() % count_in(each) * plan_.record_words(); });
      samples.push_back(each.sorter.pick(each.records, places));
    }
    return then(samples, &group_job::split);
  }

  /// Each device gets a range of keys, with as large a share of the records as it has of the rows.
  future<joint_result> split(const std::vector<bytes>& samples) {
    std::vector<std::pair<std::uint64_t, double>> weighted;
    double total = 0;
    for (std::size_t index = 0; index < workers_.size(); ++index) {
      const auto count = static_cast<double>(count_in(workers_[index]));
      total += count;
      for (const auto key : detail::values_in<std::uint64_t>(samples[index])) {
        weighted.emplace_back(key, count / sample_size);
      }
    }
    std::ranges::sort(weighted);
    auto next = weighted.begin();
    const auto parts = std::min<std::size_t>(workers_.size(), record_sorter::max_splitters + 1);
    for (double passed = 0; splitters_.size() + 1 < parts;) {
      const double share = static_cast<double>(view_.rows.parts[splitters_.size() + 1].first) /
                           static_cast<double>(view_.rows.end());
      for (; next + 1 != weighted.end() && passed < share * total; ++next) {
        passed += next->second;
      }
      splitters_.push_back(next->first);
    }
    std::vector<any_buffer> ends;
    for (auto& each : workers_) {
      std::tie(each.records, ends.emplace_back(nullptr)) =
          each.sorter.split(each.records, splitters_);
    }
    return then(ends, &group_job::exchange_parts);
  }

  future<joint_result> exchange_parts(const std::vector<bytes>& reports) {
    std::vector<words> ends;
    for (const auto& each : reports) {
      auto& own = ends.emplace_back(detail::values_in<std::uint64_t>(each));
      own.resize(workers_.size(), std::uint64_t{own.back()});
    }
    return exchange(ends);
  }

  /// `ends[from][to]` is the end of the records that go from one device to the other. They arrive
  /// in the order of the shards.
  future<joint_result> exchange(const std::vector<words>& ends) {
    const auto count = workers_.size();
    const auto size = plan_.record_bytes();
    const auto start_of = [&](std::size_t from, std::size_t to) {
      return to == 0 ? 0 : ends[from][to - 1];
    };
    std::vector<words> places(count);
    std::vector<any_buffer> arrived;
    for (std::size_t to = 0; to < count; ++to) {
      const auto earlier = earlier_before(to + 1) - earlier_before(to);
      places[to] = {earlier};
      for (std::size_t from = 0; from < count; ++from) {
        places[to].push_back(places[to].back() + ends[from][to] - start_of(from, to));
      }
      arrived.push_back(workers_[to].on.allocate(dtype::opaque, places[to].back() * size));
      if (earlier != 0) {
        workers_[to].on.write(
            arrived.back(), plan_.options.earlier.slice(earlier_before(to) * size, earlier * size));
      }
    }
    for (std::size_t pair = 0; pair < count * count; ++pair) {
      const auto from = pair % count;
      const auto to = (from + (pair / count)) % count;
      if (const auto sent = (ends[from][to] - start_of(from, to)) * size; sent != 0) {
        send({workers_[from].on,
              workers_[from].records.slice_bytes(start_of(from, to) * size, sent)},
             {workers_[to].on, arrived[to].slice_bytes(places[to][from] * size, sent)});
      }
    }
    for (std::size_t to = 0; to < count; ++to) {
      workers_[to].records = std::move(arrived[to]);
    }
    return sort();
  }

  future<joint_result> sort() {
    std::vector<any_buffer> totals;
    for (auto& each : workers_) {
      if (plan_.sorts_values()) {
        each.records = each.sorter.sorted(std::move(each.records), 1, ranges_[1]);
      }
      each.records = each.sorter.sorted(std::move(each.records), 0, ranges_[0]);
      const auto count = count_in(each);
      const auto shape = blocks_for(count, each.lanes, finished_chunk / each.lanes);
      each.counts = allocate_for_overwrite(each.on, dtype::u64, shape.grid.x);
      each.on.launch_with(each.kernels["count_keys"], shape,
                          std::array<argument, 3>{each.records, count, each.counts});
      totals.push_back(sum_counts(view_.owner, each.on, each.counts));
    }
    return then(totals, plan_.options.gives_records ? &group_job::condense : &group_job::finish);
  }

  future<joint_result> condense(const std::vector<bytes>& totals) {
    std::vector<any_buffer> merged;
    for (auto& each : workers_) {
      const auto keys = detail::values_in<std::uint64_t>(totals[merged.size()]).front();
      merged.push_back(each.on.allocate(dtype::opaque, keys * plan_.record_bytes()));
      launch_last(each, std::array<argument, 3>{merged.back(), word_bytes, nullptr});
    }
    return view_.read(merged);
  }

  void launch_last(worker& each, std::span<const argument> sink) const {
    const auto count = count_in(each);
    const auto quantiles =
        static_cast<std::uint32_t>(plan_.sorts_values() ? plan_.wanted.count : 0);
    const auto wanted = quantiles != 0 ? each.on.upload(plan_.wanted.quantiles) : nullptr;
    std::vector<argument> arguments{each.records, count, each.counts, wanted, quantiles};
    arguments.insert(arguments.end(), sink.begin(), sink.end());
    each.on.launch_with(each.kernels["finish_keys"],
                        blocks_for(count, each.lanes, finished_chunk / each.lanes), arguments);
    each.records = nullptr;
  }

  future<joint_result> finish(const std::vector<bytes>& totals) {
    std::vector<any_buffer> reports;
    for (auto& each : workers_) {
      const auto keys = detail::values_in<std::uint64_t>(totals[reports.size()]).front();
      const auto& sink =
          sinks_.emplace_back(each.on, 1 + plan_.wanted.count, keys,
                              std::max(plan_.wanted.result_bytes, word_bytes), false);
      std::vector<argument> arguments;
      sink.add_arguments(arguments);
      launch_last(each, arguments);
      reports.push_back(sink.report());
    }
    return then(reports, &group_job::make_arrays);
  }

  future<joint_result> make_arrays(const std::vector<bytes>& reports) {
    return future<joint_result>(
        arrays_in(sinks_, reports, [this](dtype type, const std::vector<any_buffer>& sections) {
          return view_.array_of({{type, size_of(type)}}, sections);
        }));
  }

  const group_plan plan_;
  joint_view view_;
  std::vector<worker> workers_;
  /// Of the keys, and of the values.
  std::array<word_range, 2> ranges_{{{UINT64_MAX, 0}, {UINT64_MAX, 0}}};
  /// The least key of each device but the first. Those that have none get no records.
  words splitters_;
  std::vector<result_sink> sinks_;
};

} // namespace

future<joint_result> reduce_groups(const array_list& arrays, const group_keys& keys,
                                   const formula_code& values, std::span<const statistic> wanted,
                                   const grouping_options& options) {
  return across_shards(
      fitted(arrays, arrays.front()->layout),
      [plan = group_plan{keys, values, {values, wanted, false}, options}](const joint_view& view) {
        return std::make_shared<group_job>(plan, view)->combine();
      },
      {.reads_later = true});
}

} // namespace gpubridge::client
