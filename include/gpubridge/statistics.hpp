#pragma once

// Work on several sharded arrays at once, along an axis and by key. docs/statistics.md has the
// rules. No result's bits depend on how the arrays are cut, and the arrays that come out are made
// again when a device is lost, if those that went in can be.

#include <optional>
#include <string>
#include <vector>

#include <gpubridge/sharded.hpp>

namespace gpubridge {

/// An array or a number, and the name that a formula knows it by.
struct operand {
  operand(std::string known_as, const any_sharded& elements)
      : name(std::move(known_as)), array(elements) {}

  /// Only the number's type is compiled in, so another value costs no compile.
  template <class T>
    requires(dtype_of<T> != dtype::opaque)
  operand(std::string known_as, const T& number)
      : name(std::move(known_as)), type(dtype_of<T>), value(detail::bytes_of(number)) {}

  std::string name;
  std::optional<any_sharded> array{};
  dtype type = dtype::opaque;
  bytes value{};
};

/// A value for each element of some arrays of one shape, which is computed where it is used and
/// never stored:
///
///     gb::formula excess("max(x - limit, 0) * y", {{"x", prices}, {"y", amounts},
///     {"limit", 2.5}});
struct formula {
  /// The elements as they are.
  formula(const any_sharded& array) : operands{{"x", array}} {}

  /// CUDA C++, which sees the operands as a map sees `x`. At least one is an array. Arrays that are
  /// cut differently from the first are moved to fit.
  formula(std::string expression, std::vector<operand> named)
      : text(std::move(expression)), operands(std::move(named)) {}

  std::string text{};
  std::vector<operand> operands;
};

/// What a reduction gives, such as `statistic::nanmean`, `statistic::quantile(0.99)` or `gb::sum`.
struct statistic {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow" // `statistic::sum` means what `gb::sum` does.
  /// They mean what NumPy's functions do. `count` is of the values other than zero, and `size` of
  /// all. Those that start with "nan" skip NaN.
  enum kind : std::uint8_t {
    sum,
    min,
    max,
    mean,
    argmin,
    argmax,
    variance,
    stddev,
    median,
    nansum,
    nanmin,
    nanmax,
    nanmean,
    nanargmin,
    nanargmax,
    nanvariance,
    nanstddev,
    nanmedian,
    count,
    size,
    any,
    all,
    /// Refused, as in `sharded::reduce`.
    product,
  };
#pragma GCC diagnostic pop

  constexpr statistic(kind wanted) : which(wanted) {}
  constexpr statistic(reduce_op op)
      : which(op == reduce_op::product ? product : static_cast<kind>(op)) {}
  template <reduce_op Op>
  constexpr statistic(reduce_tag<Op> /*op*/) : statistic(Op) {}

  /// `q` is from 0 to 1. It is exact, and lies on the line between the two nearest values.
  static constexpr statistic quantile(double q) { return {median, q}; }
  static constexpr statistic nanquantile(double q) { return {nanmedian, q}; }

  kind which;
  /// Set for a quantile.
  std::optional<double> fraction{};

private:
  constexpr statistic(kind wanted, double q) : which(wanted), fraction(q) {}
};

namespace detail {
any_sharded evaluate_as(const formula& values, element type);
}

/// A new array of the values, with the shape and the partition of the first array.
template <device_value T>
sharded<T> evaluate(const formula& values) {
  return sharded<T>(detail::evaluate_as(values, detail::element_of<T>()));
}

/// The same for a type that is known only at run time.
any_sharded evaluate(const formula& values, dtype type);

/// Of all the values. As in `sharded::reduce`, a sum or a mean of floats is a `double`.
future<scalar> reduce(const formula& values, const statistic& wanted);

/// Several from one pass over the arrays. Medians and quantiles take passes of their own.
future<std::vector<scalar>> statistics(const formula& values, const std::vector<statistic>& wanted);

/// An array without that axis, of the type that NumPy gives. The axis -1 is the last.
future<any_sharded> reduce_along(const formula& values, int axis, const statistic& wanted);

future<std::vector<any_sharded>> statistics_along(const formula& values, int axis,
                                                  const std::vector<statistic>& wanted);

/// The different keys in rising order, and an element for each of them in `values`.
template <class Values>
struct grouped {
  any_sharded keys;
  Values values;
};

/// Reduces the values that have the same key. Both formulas have one shape. Keys are real numbers
/// of any type, of which NaN is one and comes last. An index counts elements of the whole array.
future<grouped<any_sharded>> reduce_by_key(const formula& keys, const formula& values,
                                           const statistic& wanted);

future<grouped<std::vector<any_sharded>>>
statistics_by_key(const formula& keys, const formula& values, const std::vector<statistic>& wanted);

/// The elements for which `condition` is not zero, in their order and with one axis. A condition
/// with one value for each row picks whole rows instead.
future<any_sharded> filter(const any_sharded& array, const formula& condition);

/// The same with a condition on each element `x`.
future<any_sharded> filter(const any_sharded& array, const expression<bool>& condition);

template <class T>
future<sharded<T>> filter(const sharded<T>& array, const formula& condition) {
  return filter(static_cast<const any_sharded&>(array), condition)
      .transform([](const any_sharded& kept) { return sharded<T>(kept); });
}

template <class T>
future<sharded<T>> filter(const sharded<T>& array, const expression<bool>& condition) {
  return filter(array, formula(condition.text, {{"x", array}}));
}

} // namespace gpubridge
