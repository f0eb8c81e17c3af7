// Folds, and the prefix sums that build on the same runs of elements.

#include <algorithm>
#include <complex>
#include <functional>

#include <fmt/core.h>

#include "client/arrays/array_kernels.hpp"
#include "client/arrays/array_state.hpp"
#include "client/arrays/reduction/tile_pass.hpp"
#include "client/async/relay.hpp"
#include "client/session/cluster_state.hpp"
#include "client/streams/job_balancer.hpp"

namespace gpubridge {

namespace {

using client::handle_access;
using client::kernel_family;
using client::run_length;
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

future<bytes> fold_buffer(const kernel_family& kernels, const char* entry, const queue& on,
                          any_buffer data, std::uint64_t count, const bytes& identity) {
  const auto neutral = on.upload(identity);
  do {
    const auto blocks = groups_of(count, client::fold_threads * run_length);
    const auto results = on.allocate<std::byte>(blocks * identity.size());
    on.launch_with(kernels[std::exchange(entry, "fold_results")],
                   {.grid = {static_cast<std::uint32_t>(blocks)}, .block = {client::fold_threads}},
                   std::array<argument, 4>{data, count, neutral, results});
    data = results;
    count = blocks;
  } while (count > 1);
  return on.download(buffer<std::byte>(data));
}

dtype sum_type_of(dtype element) {
  if (is_floating(part_of(element))) {
    return is_complex(element) ? dtype::c128 : dtype::f64;
  }
  return is_signed_integer(element) || element == dtype::boolean ? dtype::i64 : dtype::u64;
}

/// The steps of a prefix sum on one device.
struct scanner {
  any_buffer sum_runs(const std::string& of, const queue& on, const any_buffer& data,
                      std::uint64_t count) const {
    auto sums = on.allocate(sum_type, groups_of(count, run_length));
    on.launch_with(kernels["sum_" + of], over(groups_of(count, run_length)),
                   std::array<argument, 3>{data, count, sums});
    return sums;
  }

  future<bytes> total(const queue& on, const any_buffer& data, std::uint64_t count) const {
    auto sums = sum_runs("elements", on, data, count);
    while (sums.size_bytes() > size_of(sum_type)) {
      sums = sum_runs("sums", on, sums, sums.size_bytes() / size_of(sum_type));
    }
    return on.download(buffer<std::byte>(sums));
  }

  void scan(const std::string& of, const queue& on, const any_buffer& data, std::uint64_t count,
            const bytes& start, const any_buffer& into) const {
    const auto runs = groups_of(count, run_length);
    auto ends = into;
    if (runs > 1) {
      ends = sum_runs(of, on, data, count);
      scan("sums", on, ends, runs, start, ends);
    }
    const argument first(sum_type == dtype::i64 ? dtype::u64 : sum_type, start);
    on.launch_with(kernels["scan_" + of], over(runs),
                   std::array<argument, 5>{data, count, ends, first, into});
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

/// Gives `sums`, unless one of them has wrapped.
future<shared_array> if_all_fit(const scanner& steps, const shared_array& elements,
                                const shared_array& sums) {
  const auto type = elements->shape.element.type;
  const auto length = elements->shape.row_length;
  const bool are_few_and_narrow =
      size_of(type) <= 4 && elements->layout->rows() * length >> 32U == 0;
  if (is_floating(part_of(type)) || are_few_and_narrow) {
    return future<shared_array>(sums);
  }
  const auto search = [steps, length](const shard_view& view) {
    const std::uint64_t count = view.place.rows * length;
    const auto found = view.commands.allocate<std::uint64_t>(1);
    view.commands.launch_with(
        steps.kernels["find_overflow"], over(count),
        std::array<argument, 4>{view.buffers[0], view.buffers[1], count, found});
    return alone(view.commands.download(buffer<std::byte>(found)));
  };
  return client::on_shards({{elements}, {sums}}, search)
      .transform([sums](const shard_results& found) -> result<shared_array> {
        if (std::ranges::all_of(found, [](const auto& each) { return each[0] == bytes(8); })) {
          return sums;
        }
        return fail(errc::out_of_range,
                    fmt::format("a sum of the scan does not fit {}; map to double for rounded ones",
                                to_string(sums->shape.element.type)));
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
      {{state()}}, [kernels, identity, length = row_length()](const shard_view& view) {
        return alone(fold_buffer(kernels, "fold_elements", view.commands, view.buffers[0],
                                 view.place.rows * length, identity));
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
        return client::job_balancer::open(owner, {})->submit(
            {[=, count = found.size()](client::job_slot& free) {
              return fold_buffer(kernels, "fold_results", free.commands,
                                 free.commands.upload(joined), count, identity);
            }});
      });
  return handle_access::anchored(std::move(whole), keep());
}

future<double> any_sharded::variance(const expression<double>& map) const {
  using moments = std::array<double, 4>;
  constexpr detail::element summary{dtype::opaque, sizeof(moments), "gpubridge::moments"};
  std::vector<future<bytes>> parts;
  const bool has_two_parts = is_complex(type()) && map.text == "x";
  for (const auto& part :
       has_two_parts ? std::vector<std::string>{"x.real()", "x.imag()"} : std::vector{map.text}) {
    parts.push_back(fold_elements(summary, bytes(sizeof(moments)), "gpubridge::merge(a, b)",
                                  "gpubridge::moments_of(" + part + "\n)"));
  }
  return when_all(std::move(parts)).transform([](const std::vector<bytes>& found) {
    double total = 0;
    for (const auto& raw : found) {
      const auto [count, origin, average, squares] = detail::values_in<moments>(raw).front();
      total += squares / count;
    }
    return total;
  });
}

future<any_sharded> any_sharded::scan_elements() const {
  const auto& array = *state();
  if (const auto sound = client::check_whole_elements(type(), 0); !sound) {
    return future<any_sharded>(fail(sound.error()));
  }
  const auto sum_type = sum_type_of(type());
  const client::array_shape shape{{sum_type, size_of(sum_type)}, row_length()};
  const scanner steps{client::scan_kernels(array.owner, type(), sum_type), sum_type};
  // The sums are made from this, which no later write can change.
  const auto copy = client::array_state::create(
      array.owner, array.layout, array.shape, {state()},
      [](const shard_view& view, const any_buffer& into) {
        view.commands.copy(view.buffers[0], into);
      },
      true);
  auto totals = client::on_shards({{copy}}, [steps, shape](const shard_view& view) {
    return alone(steps.total(view.commands, view.buffers[0], view.place.rows * shape.row_length));
  });
  auto sums = client::followed_by(
      std::move(totals), handle_access::state(array.owner)->timeout(),
      [=](const shard_results& found) {
        const auto fill = [=, starts = starts_of(found, sum_type)](const shard_view& view,
                                                                   const any_buffer& into) {
          steps.scan("elements", view.commands, view.buffers[0], view.place.rows * shape.row_length,
                     starts[view.index], into);
        };
        return if_all_fit(
            steps, copy,
            client::array_state::create(copy->owner, copy->layout, shape, {copy}, fill, true));
      });
  return handle_access::anchored(std::move(sums), keep())
      .transform([alive = std::weak_ptr(keep())](const shared_array& made) {
        return any_sharded({made, alive.lock()});
      });
}

} // namespace gpubridge
