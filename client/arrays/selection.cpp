// What is found by counting: histograms, and the greatest elements.

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/core.h>

#include "client/arrays/array_kernels.hpp"
#include "client/arrays/array_state.hpp"
#include "client/arrays/reduction/tile_pass.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

namespace {

using client::handle_access;
using client::shard_results;
using client::shard_view;

constexpr std::size_t max_bins = std::size_t{1} << 24U;
/// Those of `selection` in kernels/counting.cu.
constexpr std::size_t selection_words = 261;
/// The bytes of a key and an index.
constexpr std::uint32_t selection_passes = 16;

struct ranked_element {
  std::uint64_t key = 0;
  std::uint64_t index = 0;
  std::uint64_t bits = 0;
};

scalar as_scalar(dtype type, std::uint64_t bits) {
  if (is_floating(type)) {
    return {type, std::bit_cast<double>(bits)};
  }
  return is_signed_integer(type) ? scalar{type, static_cast<std::int64_t>(bits)}
                                 : scalar{type, bits};
}

future<bytes> select_from(const client::kernel_family& kernels, const shard_view& view,
                          std::uint64_t row_length, std::uint64_t most) {
  const auto& on = view.commands;
  const std::uint64_t count = view.place.rows * row_length;
  const auto wanted = std::min(most, count);
  const auto state = on.allocate<std::uint64_t>(selection_words);
  const auto found = on.allocate<ranked_element>(wanted);
  for (std::uint32_t pass = 0; wanted != 0 && pass < selection_passes; ++pass) {
    on.launch_with(kernels["count_digits"], client::counting_shape(on, count),
                   std::array<argument, 4>{view.buffers[0], count, state, pass});
    on.launch_with(kernels["pick_digit"], {}, std::array<argument, 3>{state, wanted, pass});
  }
  on.launch_with(kernels["collect"], over(wanted != 0 ? count : 0),
                 std::array<argument, 4>{view.buffers[0], count, state, found});
  return on.download(found).transform(
      [first = view.place.first_row * row_length](std::vector<ranked_element> own) {
        for (auto& each : own) {
          each.index += first;
        }
        const auto raw = std::as_bytes(std::span(own));
        return bytes(raw.begin(), raw.end());
      });
}

} // namespace

future<std::vector<std::uint64_t>> any_sharded::histogram(std::size_t bins, double low,
                                                          double high) const {
  using counts = std::vector<std::uint64_t>;
  auto sound = client::check_ordered(type());
  if (bins == 0 || bins > max_bins || !std::isfinite(high - low) || high <= low) {
    sound =
        fail(errc::invalid_argument,
             fmt::format(
                 "a histogram has 1 to {} bins over a finite, rising range, not {} from {} to {}",
                 max_bins, bins, low, high));
  }
  if (!sound) {
    return future<counts>(fail(sound.error()));
  }
  auto shards = client::on_shards(
      {{state()}}, [=, kernel = client::histogram_kernels(state()->owner, type())["count_bins"],
                    length = row_length()](const shard_view& view) {
        const std::uint64_t count = view.place.rows * length;
        const auto own = view.commands.allocate<std::uint64_t>(bins);
        view.commands.launch_with(
            kernel, client::counting_shape(view.commands, count),
            std::array<argument, 6>{view.buffers[0], count, own, bins, low, high});
        std::vector<future<bytes>> downloads;
        downloads.push_back(view.commands.download(buffer<std::byte>(own)));
        return downloads;
      });
  return handle_access::anchored(std::move(shards), keep())
      .transform([bins](const shard_results& found) {
        counts total(bins);
        for (const auto& each : found) {
          std::ranges::transform(total, detail::values_in<std::uint64_t>(each[0]), total.begin(),
                                 std::plus{});
        }
        return total;
      });
}

future<std::vector<ranked<scalar>>> any_sharded::top_elements(std::size_t count) const {
  if (const auto sound = client::check_ordered(type()); !sound) {
    return future<std::vector<ranked<scalar>>>(fail(sound.error()));
  }
  auto shards =
      client::on_shards({{state()}}, [kernels = client::selection_kernels(state()->owner, type()),
                                      length = row_length(), count](const shard_view& view) {
        std::vector<future<bytes>> downloads;
        downloads.push_back(select_from(kernels, view, length, count));
        return downloads;
      });
  return handle_access::anchored(std::move(shards), keep())
      .transform([count, type = type()](const shard_results& found) {
        std::vector<ranked_element> all;
        for (const auto& each : found) {
          std::ranges::copy(detail::values_in<ranked_element>(each[0]), std::back_inserter(all));
        }
        std::ranges::sort(
            all, {}, [](const ranked_element& each) { return std::pair(~each.key, each.index); });
        std::vector<ranked<scalar>> greatest;
        for (const auto& each : std::span(all).first(std::min(count, all.size()))) {
          greatest.push_back({as_scalar(type, each.bits), each.index});
        }
        return greatest;
      });
}

} // namespace gpubridge
