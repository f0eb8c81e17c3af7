#pragma once

#include <bit>
#include <complex>
#include <cstdint>
#include <string>
#include <type_traits>
#include <variant>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/detail/handle.hpp>
#include <gpubridge/device_info.hpp>
#include <gpubridge/dtype.hpp>
#include <gpubridge/future.hpp>

namespace gpubridge {

/// Sums have 64 bits, and one of integers that does not fit gives `errc::out_of_range`. NaN,
/// infinities, ties and empty input behave as in NumPy, and the result's bits do not depend on how
/// many nodes there are. Only collectives have a `product`.
enum class reduce_op : std::uint8_t { sum, min, max, mean, argmin, argmax, product };

/// An operation known at compile time, which gives the result its C++ type.
template <reduce_op Op>
using reduce_tag = std::integral_constant<reduce_op, Op>;

inline constexpr reduce_tag<reduce_op::sum> sum;
inline constexpr reduce_tag<reduce_op::min> min;
inline constexpr reduce_tag<reduce_op::max> max;
inline constexpr reduce_tag<reduce_op::mean> mean;
inline constexpr reduce_tag<reduce_op::argmin> argmin;
inline constexpr reduce_tag<reduce_op::argmax> argmax;
inline constexpr reduce_tag<reduce_op::product> product;

/// A number whose type is known only at run time.
struct scalar {
  dtype type = dtype::i64;
  /// Widened without loss. Of a complex number, the real part.
  std::variant<std::int64_t, std::uint64_t, double> value;
  double imaginary = 0;

  /// Converts as `static_cast` does, so `T` must be able to hold the value.
  template <class T>
  T as() const {
    if constexpr (dtype_of<T> == dtype::f16) {
      return std::bit_cast<T>(half::from(as<double>()));
    } else if constexpr (dtype_of<T> == dtype::bf16) {
      return std::bit_cast<T>(bfloat16::from(as<double>()));
    } else if constexpr (dtype_of<T> == dtype::c64) {
      return T{as<float>(), static_cast<float>(imaginary)};
    } else if constexpr (dtype_of<T> == dtype::c128) {
      return T{as<double>(), imaginary};
    } else {
      return std::visit([](auto number) { return static_cast<T>(number); }, value);
    }
  }
};

/// The fewest digits that restore the value in its type; "nan", "inf" and "-inf"; 0 or 1 for bool;
/// "1.5-2j" for a complex number.
std::string to_string(const scalar& number);

/// The type of a mean of `T`.
template <class T>
using mean_type = std::conditional_t<is_complex(dtype_of<T>), std::complex<double>, double>;

/// The type that sums of `T` accumulate in.
template <class T>
using sum_type =
    std::conditional_t<is_floating(part_of(dtype_of<T>)), mean_type<T>,
                       std::conditional_t<std::is_unsigned_v<T> && !std::is_same_v<T, bool>,
                                          std::uint64_t, std::int64_t>>;

/// What `Op` gives for elements of `T`. An index counts elements of the whole array.
template <reduce_op Op, class T>
using reduce_result = std::conditional_t<
    Op == reduce_op::sum, sum_type<T>,
    std::conditional_t<
        Op == reduce_op::mean, mean_type<T>,
        std::conditional_t<Op == reduce_op::min || Op == reduce_op::max, T, std::uint64_t>>>;

/// The part of a streamed reduction that one device has been given.
struct reducer_portion {
  device_info device;
  std::uint64_t elements = 0;
};

/// A reduction of data that arrives piece by piece and need not fit in any memory. Its result has
/// the same bits as that of `sharded::reduce`, also when devices are lost on the way. Use it from
/// one plain thread at a time.
class reducer : public detail::handle<client::reducer_state> {
public:
  explicit reducer(handle base) : handle(std::move(base)) {}

  /// Adds the next elements, in this machine's byte order, and waits while the devices are behind.
  /// Pieces may be cut anywhere; multiples of 256 KiB are never copied. An error is final.
  result<void> feed(const shared_bytes& piece) const;

  /// The result over all that was fed. Feeding or finishing after it gives
  /// `errc::invalid_argument`.
  future<scalar> finish() const;

  /// Of what has been sent so far.
  std::vector<reducer_portion> portions() const;
};

} // namespace gpubridge
