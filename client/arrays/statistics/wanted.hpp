#pragma once

#include "client/arrays/joint_job.hpp"
#include "client/arrays/statistics/formula_code.hpp"

namespace gpubridge::client {

/// Of one call.
inline constexpr std::size_t max_quantiles = 128;

/// Whether it needs the values in order, and so has no state.
bool is_quantile(const statistic& wanted);

/// Fails for what cannot be had of such values, of which each result has `count`.
result<void> check_statistics(const formula_code& values, std::span<const statistic> wanted,
                              std::uint64_t count);

/// What device code has to know of some statistics, which are all quantiles or none.
struct wanted_code {
  /// A result that `is_alone` is a single number.
  wanted_code(const formula_code& values, std::span<const statistic> wanted, bool is_alone);

  std::size_t count = 0;
  /// Names `given`, the formula's numbers, and `state`.
  std::string definition;
  /// These two are upper bounds, as only the compiler knows the type of an expression.
  std::uint64_t state_bytes = 0;
  std::uint64_t result_bytes = 0;
  /// A `quantile` of states.cu for each.
  bytes quantiles;
};

/// Where kernels put the results of some statistics, and say what their types are.
class result_sink {
public:
  /// If it `is_read_whole`, `report` has the results too.
  result_sink(const queue& on, std::size_t sections, std::uint64_t count,
              std::uint64_t result_bytes, bool is_read_whole);

  /// Appends the three arguments that make a `sink`. They borrow from this.
  void add_arguments(std::vector<argument>& to) const;
  std::uint64_t count() const { return count_; }
  const any_buffer& report() const { return report_; }

  /// From a report, the type of each section, or what has gone wrong.
  result<std::vector<dtype>> types_in(const bytes& report) const;
  any_buffer section(std::size_t index, dtype type) const;
  std::span<const std::byte> section_in(const bytes& report, std::size_t index, dtype type) const;

private:
  std::size_t sections_;
  std::uint64_t count_;
  std::uint64_t stride_;
  std::uint64_t status_bytes_;
  any_buffer report_;
  any_buffer out_;
};

/// An array for each section, which `make` puts together from that section of every sink.
result<joint_result>
arrays_in(std::span<const result_sink> sinks, const std::vector<bytes>& reports,
          const std::function<array_ptr(dtype, const std::vector<any_buffer>&)>& make);

/// The number that has these bytes in an array.
scalar scalar_at(dtype type, std::span<const std::byte> stored);

} // namespace gpubridge::client
