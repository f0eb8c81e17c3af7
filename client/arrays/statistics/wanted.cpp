#include "client/arrays/statistics/wanted.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include <fmt/format.h>

#include "client/arrays/reduction/tile_pass.hpp"
#include "client/queues/step_builder.hpp"

namespace gpubridge::client {

namespace {

using kind = statistic::kind;

// As in states.cu.
constexpr std::uint64_t sum_has_wrapped = 1;
constexpr std::uint64_t all_are_nan = 2;
static_assert(int(dtype::boolean) == 1 && int(dtype::i8) == 2 && int(dtype::u8) == 6 &&
              int(dtype::f16) == 10 && int(dtype::f64) == 12 && int(dtype::c128) == 15);
static_assert(int(reduce_op::sum) == kind::sum && int(reduce_op::argmax) == kind::argmax);

struct quantile {
  double fraction = 0;
  std::uint32_t skips_nan = 0;
  std::uint32_t is_median = 0;
};

/// The states of one pass are held in registers.
constexpr std::size_t max_states = 16;

bool skips_nan(kind which) {
  return which >= kind::nansum && which <= kind::nanmedian;
}

/// The same, but for skipping NaN.
kind plain(kind which) {
  return skips_nan(which) ? static_cast<kind>(which - kind::nansum) : which;
}

bool is_extreme(kind which) {
  return which == kind::min || which == kind::max || which == kind::argmin || which == kind::argmax;
}

struct state_facts {
  std::string type;
  std::uint64_t state_bytes = 0;
  std::uint64_t result_bytes = 0;
};

state_facts facts_of(kind given, const formula_code& values, bool is_alone) {
  const auto which = plain(given);
  const bool skips = skips_nan(given);
  const auto type = values.known_type().value_or(dtype::opaque);
  const std::uint64_t parts = values.may_be_complex() ? 2 : 1;
  const std::uint64_t real_bytes = is_floating(type) && !is_alone ? size_of(type) : 8;
  switch (which) {
  case kind::sum:
    return {fmt::format("sum_state<given, {}>", skips), is_floating(type) ? 8U : 16U,
            parts * real_bytes};
  case kind::mean:
    return {fmt::format("mean_state<given, {}>", skips), 8 + (8 * parts), parts * real_bytes};
  case kind::variance:
  case kind::stddev:
    return {fmt::format("variance_state<given, {}, {}>", skips, which == kind::stddev),
            8 + (24 * parts), real_bytes};
  case kind::median: return {"sorted_value", 8, real_bytes};
  case kind::count: return {"count_state<given, counted::nonzero>", 8, 8};
  case kind::size: return {"count_state<given, counted::every>", 8, 8};
  case kind::any: return {"count_state<given, counted::any>", 8, 1};
  case kind::all: return {"count_state<given, counted::all>", 8, 1};
  default: break;
  }
  const bool gives_index = which == kind::argmin || which == kind::argmax;
  return {fmt::format("extreme_state<given, {}, {}, {}>", skips,
                      which == kind::max || which == kind::argmax, gives_index),
          16, gives_index || type == dtype::opaque ? 8 : size_of(type)};
}

result<void> check_statistic(const statistic& wanted, std::optional<dtype> type,
                             std::uint64_t count) {
  const auto which = plain(wanted.which);
  if (which >= kind::product) {
    return check_reduction(dtype::f64, reduce_op::product, {});
  }
  if (const auto q = wanted.fraction.value_or(0); std::isnan(q) || q < 0 || q > 1) {
    return fail(errc::invalid_argument, fmt::format("a quantile is from 0 to 1, not {}", q));
  }
  if (is_extreme(which) && count == 0) {
    return fail(errc::invalid_argument, "an empty array has no least or greatest element");
  }
  if (!type) {
    return {};
  }
  return is_extreme(which) || which == kind::median ? check_ordered(*type)
                                                    : check_whole_elements(*type, 0);
}

constexpr std::uint64_t aligned(std::uint64_t size_bytes) {
  return (size_bytes + 15) / 16 * 16;
}

template <class T>
T value_in(std::span<const std::byte> stored) {
  T value{};
  std::memcpy(&value, stored.data(), sizeof value);
  return value;
}

} // namespace

bool is_quantile(const statistic& wanted) {
  return plain(wanted.which) == kind::median;
}

result<void> check_statistics(const formula_code& values, std::span<const statistic> wanted,
                              std::uint64_t count) {
  if (wanted.empty()) {
    return fail(errc::invalid_argument, "no statistic was asked for");
  }
  const std::size_t quantiles = std::ranges::count_if(wanted, is_quantile);
  if (quantiles > max_quantiles || wanted.size() - quantiles > max_states) {
    return fail(
        errc::limit_exceeded,
        fmt::format("a call gives up to {} quantiles and {} other statistics, not {} and {}",
                    max_quantiles, max_states, quantiles, wanted.size() - quantiles));
  }
  for (const auto& each : wanted) {
    if (auto sound = check_statistic(each, values.known_type(), count); !sound) {
      return sound;
    }
  }
  return {};
}

wanted_code::wanted_code(const formula_code& values, std::span<const statistic> wanted,
                         bool is_alone)
    : count(wanted.size()) {
  std::vector<std::string> types;
  for (const auto& each : wanted) {
    auto facts = facts_of(each.which, values, is_alone);
    types.push_back(std::move(facts.type));
    state_bytes = is_quantile(each) ? facts.state_bytes : state_bytes + facts.state_bytes;
    result_bytes = std::max(result_bytes, facts.result_bytes);
    if (is_quantile(each)) {
      const auto raw = detail::bytes_of(
          quantile{each.fraction.value_or(0.5), skips_nan(each.which), !each.fraction});
      quantiles.insert(quantiles.end(), raw.begin(), raw.end());
    }
  }
  definition = fmt::format(
      "namespace gpubridge {{ using given = numbers<formula, {}>; using state = {}; }}\n", is_alone,
      quantiles.empty() ? fmt::format("several<{}>", fmt::join(types, ", ")) : types.front());
}

result_sink::result_sink(const queue& on, std::size_t sections, std::uint64_t count,
                         std::uint64_t result_bytes, bool is_read_whole)
    : sections_(sections), count_(count), stride_(aligned(count * result_bytes)),
      status_bytes_(aligned((1 + sections) * sizeof(std::uint64_t))),
      report_(on.allocate(dtype::opaque, status_bytes_ + (is_read_whole ? sections * stride_ : 0))),
      out_(is_read_whole ? report_.slice_bytes(status_bytes_, sections * stride_)
                         : allocate_for_overwrite(on, dtype::opaque, sections * stride_)) {}

void result_sink::add_arguments(std::vector<argument>& to) const {
  to.insert(to.end(), {out_, stride_, report_});
}

result<std::vector<dtype>> result_sink::types_in(const bytes& report) const {
  const auto status = detail::values_in<std::uint64_t>(std::span(report).first(status_bytes_));
  if ((status[0] & sum_has_wrapped) != 0) {
    return fail(errc::out_of_range,
                "a sum does not fit 64 bits; the expression 'double(x)' gives it rounded");
  }
  if ((status[0] & all_are_nan) != 0) {
    return fail(errc::invalid_argument,
                "values that are all NaN have no least or greatest one that is a number");
  }
  std::vector<dtype> types(sections_);
  std::ranges::transform(std::span(status).subspan(1, sections_), types.begin(),
                         [](std::uint64_t code) { return static_cast<dtype>(code); });
  return types;
}

any_buffer result_sink::section(std::size_t index, dtype type) const {
  return out_.slice_bytes(index * stride_, count_ * size_of(type));
}

std::span<const std::byte> result_sink::section_in(const bytes& report, std::size_t index,
                                                   dtype type) const {
  return std::span(report).subspan(status_bytes_ + (index * stride_), count_ * size_of(type));
}

result<joint_result>
arrays_in(std::span<const result_sink> sinks, const std::vector<bytes>& reports,
          const std::function<array_ptr(dtype, const std::vector<any_buffer>&)>& make) {
  result<std::vector<dtype>> types;
  for (std::size_t index = 0; types && index < sinks.size(); ++index) {
    types = sinks[index].types_in(reports[index]);
  }
  return types.map([&](const std::vector<dtype>& found) {
    joint_result made;
    for (const auto type : found) {
      std::vector<any_buffer> sections;
      for (const auto& each : sinks) {
        sections.push_back(each.section(made.arrays.size(), type));
      }
      made.arrays.push_back(make(type, sections));
    }
    return made;
  });
}

scalar scalar_at(dtype type, std::span<const std::byte> stored) {
  switch (type) {
  case dtype::f16: return {type, static_cast<double>(value_in<half>(stored))};
  case dtype::bf16: return {type, static_cast<double>(value_in<bfloat16>(stored))};
  case dtype::f32: return {type, double{value_in<float>(stored)}};
  case dtype::f64: return {type, value_in<double>(stored)};
  case dtype::c64:
    return {type, double{value_in<float>(stored)}, value_in<float>(stored.subspan(4))};
  case dtype::c128: return {type, value_in<double>(stored), value_in<double>(stored.subspan(8))};
  default: break;
  }
  std::uint64_t bits = 0;
  std::memcpy(&bits, stored.data(), size_of(type));
  if (!is_signed_integer(type) && type != dtype::boolean) {
    return {type, bits};
  }
  const auto spare_bits = 64 - (8 * size_of(type));
  return {type, static_cast<std::int64_t>(bits << spare_bits) >> spare_bits};
}

} // namespace gpubridge::client
