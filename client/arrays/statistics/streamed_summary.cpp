#include "client/arrays/statistics/streamed_summary.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace gpubridge::client {

namespace {

constexpr std::uint64_t chunk_bytes = std::uint64_t{4} << 20U;
constexpr std::uint64_t window_bytes = std::uint64_t{64} << 20U;
/// Any power of two gives the same tree.
constexpr std::uint64_t rows_a_merge = 16;

/// The results, and then the byte of their type.
future<bytes> typed_results(const queue& on, const result_sink& sink) {
  return on.download(buffer<std::byte>(sink.report())).transform([sink](const bytes& report) {
    return sink.types_in(report).map([&](const std::vector<dtype>& types) {
      bytes typed;
      std::ranges::copy(sink.section_in(report, 0, types[0]), std::back_inserter(typed));
      typed.push_back(static_cast<std::byte>(types[0]));
      return typed;
    });
  });
}

} // namespace

streamed_summary::streamed_summary(const cluster& owner, const formula_code& values,
                                   std::vector<std::uint64_t> element_bytes,
                                   const statistic& wanted, const std::optional<axis_split>& along,
                                   output take)
    : steps_(handle_access::with_anchor(owner), values, {&wanted, 1}, along),
      element_bytes_(std::move(element_bytes)),
      slab_elements_(along && !along->is_first ? along->length * along->inner : 0),
      take_(std::move(take)), balancer_(job_balancer::open(owner, {})) {
  const auto all_bytes = std::reduce(element_bytes_.begin(), element_bytes_.end());
  const auto unit = slab_elements_ != 0 ? slab_elements_ : steps_.leaf_elements();
  chunk_elements_ = unit * std::bit_floor(groups_of(chunk_bytes, unit * all_bytes));
  chunks_in_flight_ = groups_of(window_bytes, chunk_elements_ * all_bytes);
}

/// The caller has heard of one failure, or has lost interest; the others need no warning.
streamed_summary::~streamed_summary() {
  for (auto& sent : in_flight_) {
    handle_access::ignore(sent);
  }
}

result<void> streamed_summary::feed(const std::vector<shared_bytes>& chunks) {
  const auto count = chunks.front().size() / element_bytes_.front();
  const auto run = [steps = steps_, chunks, count, first = fed_elements_, sizes = element_bytes_,
                    slab = slab_elements_](job_slot& free) {
    const auto& on = free.commands;
    std::vector<any_buffer> buffers{free.upload(dtype::opaque, chunks.front())};
    for (const auto& each : std::span(chunks).subspan(1)) {
      on.write(buffers.emplace_back(on.allocate(dtype::opaque, each.size())), each);
    }
    if (slab == 0) {
      return on.download(
          buffer<std::byte>(steps.reduce({sizes, {{on, 0, count, buffers}}}, nullptr, first)));
    }
    const auto sink = steps.sink_for(on, count / slab, true);
    steps.reduce_slabs({on, 0, slab, buffers}, count / slab, sink);
    return typed_results(on, sink);
  };
  in_flight_.push_back(balancer_->submit({run, true, count}));
  fed_elements_ += count;
  return in_flight_.size() >= chunks_in_flight_ ? collect_oldest() : result<void>();
}

result<void> streamed_summary::collect_oldest() {
  const auto found = in_flight_.front().get();
  in_flight_.pop_front();
  return found.and_then(
      [this](const bytes& made) { return slab_elements_ != 0 ? give(made) : add_row(0, made); });
}

result<void> streamed_summary::add_row(std::size_t level, const bytes& states) {
  levels_.resize(std::max(levels_.size(), level + 1));
  auto& rows = levels_[level];
  rows.insert(rows.end(), states.begin(), states.end());
  if (rows.size() < rows_a_merge * steps_.row_bytes()) {
    return {};
  }
  return merge(std::exchange(rows, {}), false).get().and_then([&](const bytes& merged) {
    return add_row(level + 1, merged);
  });
}

future<bytes> streamed_summary::merge(bytes rows, bool is_last) const {
  return balancer_->submit(
      {[steps = steps_, states = shared_bytes(std::move(rows)), is_last](job_slot& free) {
        const auto& on = free.commands;
        const auto uploaded = free.upload(dtype::opaque, states);
        if (!is_last) {
          return on.download(buffer<std::byte>(steps.merge(on, uploaded, nullptr)));
        }
        const auto sink = steps.sink_for(on, 1, true);
        steps.merge(on, uploaded, &sink);
        return typed_results(on, sink);
      }});
}

result<void> streamed_summary::give(const bytes& typed) const {
  return take_(static_cast<dtype>(typed.back()), std::span(typed).first(typed.size() - 1));
}

result<void> streamed_summary::finish() {
  result<void> outcome;
  while (outcome && !in_flight_.empty()) {
    outcome = collect_oldest();
  }
  for (std::size_t level = 0; outcome && level < levels_.size(); ++level) {
    if (!levels_[level].empty()) {
      const bool is_last = level + 1 == levels_.size();
      outcome =
          merge(std::exchange(levels_[level], {}), is_last).get().and_then([&](const bytes& made) {
            return is_last ? give(made) : add_row(level + 1, made);
          });
    }
  }
  return outcome;
}

} // namespace gpubridge::client
