// Folds and variances.

#include <optional>

#include <fmt/core.h>

#include <gpubridge/collective.hpp>

#include "client/arrays/array_kernels.hpp"
#include "client/arrays/joint_job.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge {

namespace {

using client::handle_access;
using client::kernel_family;
using client::moments;
using client::shard_results;
using client::shard_view;

constexpr std::size_t max_fold_bytes = 256;

/// `data` has the array's elements, or with no `element_bytes` results.
any_buffer fold_buffer(const kernel_family& kernels, const queue& on, any_buffer data,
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
  return data;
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

/// As `merging` of kernels/folding.cu, for two that are not empty.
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
  const auto fold = [kernels, identity = std::move(identity),
                     each_bytes = array.shape.element.size_bytes](const client::joint_view& view) {
    std::vector<member> totals;
    totals.reserve(view.places.size());
    for (const auto& part : view.rows.parts) {
      totals.push_back({part.commands, fold_buffer(kernels, part.commands, part.buffers[0],
                                                   each_bytes, identity)});
    }
    if (totals.size() == 1) {
      return view.read({totals.front().data});
    }
    const auto& root = totals.front().queue;
    const auto joined = root.allocate<std::byte>(totals.size() * identity.size());
    gpubridge::gather(totals, joined);
    return view.read({fold_buffer(kernels, root, joined, std::nullopt, identity)});
  };
  return handle_access::anchored(client::across_shards({state()}, fold), keep())
      .transform([](client::joint_result found) { return std::move(found.data.front()); });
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

} // namespace gpubridge
