// Folds, variances and prefix sums.

#include <algorithm>
#include <complex>
#include <functional>
#include <optional>

#include <fmt/core.h>

#include "client/arrays/array_kernels.hpp"
#include "client/arrays/array_state.hpp"
#include "client/arrays/reduction/tile_pass.hpp"
#include "client/async/relay.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/cluster_state.hpp"
#include "client/streams/job_balancer.hpp"

namespace gpubridge {

namespace {

using client::handle_access;
using client::kernel_family;
using client::moments;
using client::scan_span;
using client::shard_results;
using client::shard_view;

constexpr std::size_t max_fold_bytes = 256;

std::uint64_t groups_of(std::uint64_t count, std::uint64_t each) {
  return std::max<std::uint64_t>((count + each - 1) / each, 1);
}

std::vector<future<bytes>> alone(future<bytes> download) {
  std::vector<future<bytes>> all;
  all.push_back(std::move(download));
  return all;
}

/// `data` has the array's elements, or with no `element_bytes` results.
future<bytes> fold_buffer(const kernel_family& kernels, const queue& on, any_buffer data,
                          std::optional<std::size_t> element_bytes, const bytes& identity) {
  const auto neutral = on.upload(identity);
  const auto fold = [&](const char* entry, std::size_t each_bytes, auto shape_for) {
    const std::uint64_t count = data.size_bytes() / each_bytes;
    const launch_shape shape = shape_for(each_bytes, count);
    const auto results =
        client::allocate_for_overwrite<std::byte>(on, shape.grid.x * identity.size());
    on.launch_with(kernels[entry], shape, std::array<argument, 4>{data, count, neutral, results});
    data = results;
  };
  if (element_bytes) {
    fold("fold_elements", *element_bytes, client::fold_elements_shape);
  }
  while (data.size_bytes() > identity.size()) {
    fold("fold_results", identity.size(), client::fold_results_shape);
  }
  return on.download(buffer<std::byte>(data));
}

future<bytes> moments_of(const kernel_family& kernels, const queue& on, any_buffer data,
                         std::uint64_t count) {
  const auto summarise = [&](const char* entry, const launch_shape& shape) {
    const auto results =
        client::allocate_for_overwrite<std::byte>(on, shape.grid.x * sizeof(moments));
    on.launch_with(kernels[entry], shape, std::array<argument, 3>{data, count, results});
    data = results;
    count = shape.grid.x;
  };
  summarise("moments_of_elements", client::moments_shape(count));
  while (count > 1) {
    summarise("merge_moments", client::fold_results_shape(sizeof(moments), count));
  }
  return on.download(buffer<std::byte>(data));
}

/// As `merging` of array_kernels.cu, for two that are not empty.
moments merged(const moments& a, const moments& b) {
  const double count = a.count + b.count;
  const double gap = (b.origin - a.origin) + (b.mean - a.mean);
  const double share = b.count / count;
  return {count, a.origin, a.mean + (gap * share),
          a.squares + b.squares + (gap * gap * a.count * share)};
}

/// Each shard has given the moments of each part of its numbers.
double variance_of(const shard_results& shards) {
  double total = 0;
  for (std::size_t part = 0; part < shards.front().size(); ++part) {
    auto whole = detail::values_in<moments>(shards.front()[part]).front();
    for (const auto& each : std::span(shards).subspan(1)) {
      whole = merged(whole, detail::values_in<moments>(each[part]).front());
    }
    total += whole.squares / whole.count;
  }
  return total;
}

dtype sum_type_of(dtype element) {
  if (is_floating(part_of(element))) {
    return is_complex(element) ? dtype::c128 : dtype::f64;
  }
  return is_signed_integer(element) || element == dtype::boolean ? dtype::i64 : dtype::u64;
}

/// The steps of a prefix sum on one device.
struct scanner {
  any_buffer sum_spans(const std::string& of, const queue& on, const any_buffer& data,
                       std::uint64_t count) const {
    auto sums = client::allocate_for_overwrite(on, sum_type, groups_of(count, scan_span));
    on.launch_with(kernels["sum_" + of], client::scan_shape(count),
                   std::array<argument, 3>{data, count, sums});
    return sums;
  }

  future<bytes> total(const queue& on, const any_buffer& data, std::uint64_t count) const {
    auto sums = sum_spans("elements", on, data, count);
    while (sums.size_bytes() > size_of(sum_type)) {
      sums = sum_spans("sums", on, sums, sums.size_bytes() / size_of(sum_type));
    }
    return on.download(buffer<std::byte>(sums));
  }

  void scan(const std::string& of, const queue& on, const any_buffer& data, std::uint64_t count,
            const bytes& start, const any_buffer& into) const {
    const auto spans = groups_of(count, scan_span);
    auto ends = into;
    if (spans > 1) {
      ends = sum_spans(of, on, data, count);
      scan("sums", on, ends, spans, start, ends);
    }
    on.launch_with(kernels["scan_" + of], client::scan_shape(count),
                   std::array<argument, 5>{data, count, ends, as_argument(start), into});
  }

  argument as_argument(const bytes& sum) const {
    return {sum_type == dtype::i64 ? dtype::u64 : sum_type, sum};
  }

  kernel_family kernels;
  dtype sum_type;
};

/// The sum of all shards before each.
template <class Sum>
std::vector<bytes> starts_of(const shard_results& totals) {
  std::vector<bytes> starts;
  Sum so_far{};
  for (const auto& each : totals) {
    starts.push_back(detail::bytes_of(so_far));
    so_far += detail::values_in<Sum>(each[0]).front();
  }
  return starts;
}

std::vector<bytes> starts_of(const shard_results& totals, dtype sum_type) {
  switch (sum_type) {
  case dtype::f64: return starts_of<double>(totals);
  case dtype::c128: return starts_of<std::complex<double>>(totals);
  default: return starts_of<std::uint64_t>(totals);
  }
}

using shared_array = std::shared_ptr<client::array_state>;

/// The scan of `elements`, once it is made and none of its sums has wrapped. `starts` has the sum
/// before each shard.
future<shared_array> scan_from(const scanner& steps, const shared_array& elements,
                               const std::vector<bytes>& starts) {
  const auto type = elements->shape.element.type;
  const auto length = elements->shape.row_length;
  auto sums = client::array_state::create(
      elements->owner, elements->layout, {{steps.sum_type, size_of(steps.sum_type)}, length},
      {elements},
      [=](const shard_view& view, const any_buffer& into) {
        steps.scan("elements", view.commands, view.buffers[0], view.place.rows * length,
                   starts[view.index], into);
      },
      true, client::coverage::whole);
  const bool are_few_and_narrow =
      size_of(type) <= 4 && elements->layout->rows() * length >> 32U == 0;
  if (is_floating(part_of(type)) || are_few_and_narrow) {
    return any_sharded({sums, nullptr}).ready().transform([sums] { return sums; });
  }
  const auto search = [=](const shard_view& view) {
    const std::uint64_t count = view.place.rows * length;
    const auto found = view.commands.allocate<std::uint64_t>(1);
    view.commands.launch_with(steps.kernels["find_overflow"], over(count),
                              std::array<argument, 4>{view.buffers[0], count,
                                                      steps.as_argument(starts[view.index]),
                                                      found});
    return alone(view.commands.download(buffer<std::byte>(found)));
  };
  return client::on_shards({{sums}}, search)
      .transform([sums](const shard_results& found) -> result<shared_array> {
        if (std::ranges::all_of(found, [](const auto& each) { return each[0] == bytes(8); })) {
          return sums;
        }
        return fail(errc::out_of_range,
                    fmt::format("a sum of the scan does not fit {}; map to double for rounded ones",
                                to_string(sums->shape.element.type)));
      });
}

/// The shards' totals come to the client, which needs them to make a lost shard again by itself.
future<shared_array> scan_across_shards(const scanner& steps, const shared_array& elements) {
  // The sums are made from this, which no write can change meanwhile.
  const auto copy = client::array_state::create(
      elements->owner, elements->layout, elements->shape, {elements},
      [](const shard_view& view, const any_buffer& into) {
        view.commands.copy(view.buffers[0], into);
      },
      true);
  auto totals = client::on_shards(
      {{copy}}, [steps, length = elements->shape.row_length](const shard_view& view) {
        return alone(steps.total(view.commands, view.buffers[0], view.place.rows * length));
      });
  return client::followed_by(std::move(totals), handle_access::state(copy->owner)->timeout(),
                             [steps, copy](const shard_results& found) {
                               return scan_from(steps, copy, starts_of(found, steps.sum_type));
                             });
}

} // namespace

future<bytes> any_sharded::fold_elements(detail::element result, bytes identity,
                                         const std::string& combine, const std::string& map) const {
  const auto& array = *state();
  if (result.size_bytes > max_fold_bytes) {
    return future<bytes>(
        fail(errc::limit_exceeded, fmt::format("a fold's type of {} bytes is over the limit of {}",
                                               result.size_bytes, max_fold_bytes)));
  }
  if (const auto sound = client::check_known(array.shape.element).and_then([&] {
        return client::check_known(result);
      });
      !sound) {
    return future<bytes>(fail(sound.error()));
  }
  const auto kernels = client::fold_kernels(array.owner, array.shape.element, result, combine, map);
  auto shards = client::on_shards(
      {{state()}},
      [kernels, identity, each_bytes = array.shape.element.size_bytes](const shard_view& view) {
        return alone(fold_buffer(kernels, view.commands, view.buffers[0], each_bytes, identity));
      });
  // Only a device can run `combine`.
  auto whole = client::followed_by(
      std::move(shards), handle_access::state(array.owner)->timeout(),
      [owner = array.owner, kernels, identity = std::move(identity)](const shard_results& found) {
        bytes joined;
        for (const auto& each : found) {
          joined.insert(joined.end(), each[0].begin(), each[0].end());
        }
        if (found.size() == 1) {
          return future<bytes>(std::move(joined));
        }
        return client::job_balancer::open(owner, {})->submit({[=](client::job_slot& free) {
          return fold_buffer(kernels, free.commands, free.commands.upload(joined), std::nullopt,
                             identity);
        }});
      });
  return handle_access::anchored(std::move(whole), keep());
}

future<double> any_sharded::variance(const expression<double>& map) const {
  const auto& array = *state();
  if (const auto sound = client::check_known(array.shape.element); !sound) {
    return future<double>(fail(sound.error()));
  }
  std::vector<kernel_family> parts;
  const bool has_two_parts = is_complex(type()) && map.text == "x";
  for (const auto& part :
       has_two_parts ? std::vector<std::string>{"x.real()", "x.imag()"} : std::vector{map.text}) {
    parts.push_back(client::variance_kernels(array.owner, array.shape.element, part));
  }
  auto shards =
      client::on_shards({{state()}}, [parts, length = row_length()](const shard_view& view) {
        std::vector<future<bytes>> found;
        found.reserve(parts.size());
        for (const auto& kernels : parts) {
          found.push_back(
              moments_of(kernels, view.commands, view.buffers[0], view.place.rows * length));
        }
        return found;
      });
  return handle_access::anchored(std::move(shards), keep()).transform(variance_of);
}

future<any_sharded> any_sharded::scan_elements() const {
  const auto& array = *state();
  if (const auto sound = client::check_whole_elements(type(), 0); !sound) {
    return future<any_sharded>(fail(sound.error()));
  }
  const auto sum_type = sum_type_of(type());
  const scanner steps{client::scan_kernels(array.owner, type(), sum_type), sum_type};
  auto sums = array.layout->size() == 1 ? scan_from(steps, state(), {bytes(size_of(sum_type))})
                                        : scan_across_shards(steps, state());
  return handle_access::anchored(std::move(sums), keep())
      .transform([alive = std::weak_ptr(keep())](const shared_array& made) {
        return any_sharded({made, alive.lock()});
      });
}

} // namespace gpubridge
