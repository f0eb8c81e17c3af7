#include "client/arrays/scanner.hpp"

#include <fmt/core.h>

#include <gpubridge/collective.hpp>

#include "client/arrays/joint_job.hpp"
#include "client/arrays/reduction/tile_pass.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

namespace client {

namespace {

/// Each shard reports the sum before it, and then whether one of its own has wrapped.
constexpr std::uint64_t start_bytes = 16;
constexpr std::uint64_t report_bytes = start_bytes + sizeof(std::uint64_t);

dtype sum_type_of(dtype element) {
  if (is_floating(part_of(element))) {
    return is_complex(element) ? dtype::c128 : dtype::f64;
  }
  return is_signed_integer(element) || element == dtype::boolean ? dtype::i64 : dtype::u64;
}

/// Puts the sum of all shards before each at the start of its report.
void find_starts(const scanner& steps, const spread& elements,
                 const std::vector<any_buffer>& reports) {
  std::vector<member> all_totals;
  std::vector<any_buffer> own_totals;
  for (const auto& part : elements.parts) {
    all_totals.push_back(
        {part.commands, part.commands.allocate(steps.sum_type, elements.parts.size())});
    own_totals.push_back(steps.total(part.commands, part.buffers[0], part.count));
  }
  all_gather(all_totals, own_totals);
  for (std::uint64_t index = 1; index < reports.size(); ++index) {
    all_totals[index].queue.launch_with(
        steps.kernels["sum_totals"], {},
        std::array<argument, 3>{all_totals[index].data, index, reports[index]});
  }
}

future<joint_result> scan_shards(const scanner& steps, const joint_view& view,
                                 const array_shape& shape, bool may_wrap) {
  const auto elements = view.by_elements();
  const bool is_alone = elements.parts.size() == 1;
  std::vector<any_buffer> reports;
  reports.reserve(elements.parts.size());
  for (const auto& part : elements.parts) {
    reports.push_back(is_alone && !may_wrap ? any_buffer(nullptr)
                                            : part.commands.allocate(dtype::opaque, report_bytes));
  }
  if (!is_alone) {
    find_starts(steps, elements, reports);
  }
  std::vector<any_buffer> sums;
  for (const auto& part : elements.parts) {
    const auto& report = reports[sums.size()];
    sums.push_back(allocate_for_overwrite(part.commands, steps.sum_type, part.count));
    steps.scan(part.commands, part.buffers[0], part.count, report, sums.back());
    if (may_wrap) {
      const auto found = report.slice_bytes(start_bytes, report_bytes - start_bytes);
      part.commands.launch_with(steps.kernels["find_overflow"], over(part.count),
                                std::array<argument, 4>{sums.back(), part.count, report, found});
    }
  }
  return view.read(reports).transform([view, shape, sums](joint_result found) {
    found.arrays = {view.array_alike(shape, sums)};
    return found;
  });
}

} // namespace

scanner::scanner(const cluster& owner, dtype element)
    : sum_type(sum_type_of(element)), kernels(scan_kernels(owner, element, sum_type)) {}

any_buffer scanner::sum_spans(const std::string& of, const queue& on, const any_buffer& data,
                              std::uint64_t count) const {
  auto sums = allocate_for_overwrite(on, sum_type, groups_of(count, scan_span));
  on.launch_with(kernels["sum_" + of], scan_shape(count),
                 std::array<argument, 3>{data, count, sums});
  return sums;
}

any_buffer scanner::total(const queue& on, const any_buffer& data, std::uint64_t count) const {
  auto sums = sum_spans("elements", on, data, count);
  while (sums.size_bytes() > size_of(sum_type)) {
    sums = sum_spans("sums", on, sums, sums.size_bytes() / size_of(sum_type));
  }
  return sums;
}

void scanner::scan_of(const std::string& of, const queue& on, const any_buffer& data,
                      std::uint64_t count, const any_buffer& start, const any_buffer& into) const {
  const auto spans = groups_of(count, scan_span);
  auto ends = into;
  if (spans > 1) {
    ends = sum_spans(of, on, data, count);
    scan_of("sums", on, ends, spans, start, ends);
  }
  on.launch_with(kernels["scan_" + of], scan_shape(count),
                 std::array<argument, 5>{data, count, ends, start, into});
}

any_buffer sum_counts(const cluster& owner, const queue& on, const any_buffer& counts) {
  constexpr std::uint64_t each = sizeof(std::uint64_t);
  scanner(owner, dtype::u64).scan(on, counts, counts.size_bytes() / each, nullptr, counts);
  return counts.slice_bytes(counts.size_bytes() - each, each);
}

} // namespace client

future<any_sharded> any_sharded::scan_elements() const {
  using client::handle_access;
  if (const auto sound = client::check_whole_elements(type(), 0); !sound) {
    return future<any_sharded>(fail(sound.error()));
  }
  const client::scanner steps(state()->owner, type());
  auto form = state()->shape;
  form.element = {steps.sum_type, size_of(steps.sum_type)};
  const bool may_wrap =
      !is_floating(part_of(type())) && (size_of(type()) > 4 || size() >> 32U != 0);
  auto inputs = client::snapshots_of({state()});
  auto scanned = client::across_shards({state()}, [=](const client::joint_view& view) {
    return client::scan_shards(steps, view, form, may_wrap);
  });
  return handle_access::anchored(std::move(scanned), keep())
      .transform([steps, form, inputs = std::move(inputs),
                  alive = std::weak_ptr(keep())](client::joint_result made) -> result<any_sharded> {
        for (auto& report : made.data) {
          report.resize(client::report_bytes);
          if (report[client::start_bytes] != std::byte{}) {
            return fail(errc::out_of_range,
                        fmt::format("a sum of the scan does not fit {}; map to double for rounded "
                                    "ones",
                                    to_string(steps.sum_type)));
          }
        }
        // With the sum before it, a lost shard needs no other.
        const auto scan_again = [steps, starts = std::move(made.data), length = form.row_length](
                                    const client::shard_view& view, const any_buffer& into) {
          steps.scan(view.commands, view.buffers[0], view.place.rows * length,
                     view.commands.upload(starts[view.index]), into);
        };
        made.arrays[0]->set_origin({form, inputs, scan_again, client::coverage::whole,
                                    client::array_recipe::depth_after(inputs)});
        return any_sharded({made.arrays[0], alive.lock()});
      });
}

} // namespace gpubridge
