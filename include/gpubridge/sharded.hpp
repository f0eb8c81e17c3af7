#pragma once

// Arrays that live on many devices. docs/arrays.md has the rules.

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include <gpubridge/capture.hpp>
#include <gpubridge/device.hpp>
#include <gpubridge/reduction.hpp>

namespace gpubridge {

class any_sharded;

/// How an array is cut. By default it goes to every GPU, or to every CPU where there is none.
struct sharding {
  /// Elements that stay together.
  std::uint64_t row_length = 1;
  device_filter devices{};
  /// An array with as many rows, whose partition to take. Borrowed for the call.
  const any_sharded* like = nullptr;
};

/// The part of a sharded array that one device holds.
struct shard {
  /// Work on this queue is in order with the array's own.
  gpubridge::queue queue;
  any_buffer data;
  /// Its place in the whole array.
  std::uint64_t first_element = 0;
};

/// An element of `sharded::top`, with its index in the whole array.
template <class T>
struct ranked {
  T value{};
  std::uint64_t index = 0;

  friend bool operator==(const ranked&, const ranked&) = default;
};

namespace detail {

template <class T>
std::vector<T> values_in(std::span<const std::byte> raw) {
  std::vector<T> values(raw.size() / sizeof(T));
  if (!values.empty()) {
    std::memcpy(static_cast<void*>(values.data()), raw.data(), raw.size());
  }
  return values;
}

template <class T>
bytes bytes_of(const T& value) {
  const auto raw = std::as_bytes(std::span(&value, 1));
  return {raw.begin(), raw.end()};
}

} // namespace detail

template <class T>
class sharded;

/// An array cut into consecutive shards of whole rows. Work on it runs in the order asked.
///
/// When a device is lost, a shard that came from a file, a generator or any work on those is made
/// again on another, and the work goes on. Any other, and any that may have been written, gives
/// `errc::shard_lost` unless it has been saved since.
///
/// <gpubridge/statistics.hpp> has the work on several arrays, along an axis and by key.
class any_sharded : public detail::handle<client::array_state> {
public:
  explicit any_sharded(handle base) : handle(std::move(base)) {}

  /// `opaque` for a struct.
  dtype type() const;
  /// In elements.
  std::uint64_t size() const;
  std::uint64_t rows() const;
  std::uint64_t row_length() const;
  /// The length of each axis, of which the first counts the rows. A single value has none.
  std::vector<std::uint64_t> shape() const;

  /// A new array with the same elements in C order. Rows that end up in another shard are moved.
  any_sharded reshape(std::vector<std::uint64_t> lengths) const;

  /// Where they are now. From here on the array counts as written.
  std::vector<shard> shards() const;
  /// The same, for a caller that only reads them.
  std::vector<shard> read_shards() const;

  /// Ready when the work so far is done, and the shards that were lost are made again.
  future<void> ready() const;

  /// All the elements on the host, whatever their type.
  future<bytes> gather_bytes() const;

  /// Has the nodes write a .npy file, each its own part. They share the folder, which is within
  /// their --write-dir. The file appears whole or not at all, and lost shards then come from it.
  future<void> save(const std::string& path) const;

  /// Reduces the elements, or the values that the CUDA C++ expression `map` gives for each
  /// element `x`. There, integers have 64 bits, and `f16` and `bf16` are `float`.
  future<scalar> reduce(reduce_op op, const std::string& map = {}) const;

  /// The mean square of the distances from the mean, of the elements or as `map` gives them.
  future<double> variance(const expression<double>& map = "x") const;

  /// The counts in `bins` equal parts from `low` to `high`, as NumPy's: the last includes `high`.
  future<std::vector<std::uint64_t>> histogram(std::size_t bins, double low, double high) const;

  /// A new array, of the same partition. A function that does not compile fails that array alone.
  template <device_value U>
  sharded<U> map(const expression<U>& function) const {
    return sharded<U>(map_elements(detail::element_of<U>(), function.text));
  }

  /// Combines what `map` gives for each element, in their order. `combine` is associative, and
  /// `identity` changes nothing on either side of it. `U` has at most 256 bytes.
  template <device_value U>
  future<U> fold(const U& identity, const std::type_identity_t<expression<U, 2>>& combine,
                 const std::type_identity_t<expression<U>>& map = "x") const {
    return fold_elements(detail::element_of<U>(), detail::bytes_of(identity), combine.text,
                         map.text)
        .transform([](const bytes& raw) { return detail::values_in<U>(raw).front(); });
  }

protected:
  any_sharded(const any_sharded& untyped, detail::element wanted);

  future<any_sharded> scan_elements() const;
  future<std::vector<ranked<scalar>>> top_elements(std::size_t count) const;

private:
  any_sharded map_elements(detail::element result, const std::string& function) const;
  future<bytes> fold_elements(detail::element result, bytes identity, const std::string& combine,
                              const std::string& map) const;
};

/// An array whose element type the C++ compiler knows.
template <class T>
class sharded : public any_sharded {
public:
  /// If `T` is not the array's own type, all work on this handle fails with
  /// `errc::argument_mismatch`. `map<T>("x")` converts.
  explicit sharded(const any_sharded& untyped) : any_sharded(untyped, detail::element_of<T>()) {}

  sharded reshape(std::vector<std::uint64_t> lengths) const {
    return sharded(any_sharded::reshape(std::move(lengths)));
  }

  using any_sharded::reduce;

  /// As in `reduce(gb::max)`, with a result of the fitting type.
  template <reduce_op Op>
  future<reduce_result<Op, T>> reduce(reduce_tag<Op> /*op*/) const {
    return reduce(Op).transform(&scalar::as<reduce_result<Op, T>>);
  }

  /// Reduces what a function of `GPUBRIDGE_FUNCTION` gives for each element.
  template <reduce_op Op, class Mapped, class Element>
    requires std::is_convertible_v<T, Element> || (is_floating(part_of(dtype_of<T>)))
  future<reduce_result<Op, Mapped>> reduce(reduce_tag<Op> /*op*/,
                                           const captured_function<Mapped(Element)>& map) const {
    return reduce(Op, map.as_call("x")).transform(&scalar::as<reduce_result<Op, Mapped>>);
  }

  /// All the elements, on the host.
  future<std::vector<T>> gather() const { return gather_bytes().transform(detail::values_in<T>); }

  /// The sums of all elements up to and including each. One of integers that does not fit 64 bits
  /// gives `errc::out_of_range`.
  future<sharded<sum_type<T>>> scan() const {
    return scan_elements().transform(
        [](const any_sharded& sums) { return sharded<sum_type<T>>(sums); });
  }

  /// The `count` greatest, first to last. A NaN beats every number, and among equals the earlier
  /// wins.
  future<std::vector<ranked<T>>> top(std::size_t count) const {
    return top_elements(count).transform([](const std::vector<ranked<scalar>>& found) {
      std::vector<ranked<T>> typed;
      typed.reserve(found.size());
      for (const auto& each : found) {
        typed.push_back({each.value.as<T>(), each.index});
      }
      return typed;
    });
  }
};

/// An array with a copy on each device that needs one. It lasts while any copy does.
class any_replicated : public detail::handle<client::replica_set> {
public:
  explicit any_replicated(handle base) : handle(std::move(base)) {}

  /// The copy on the device of `user`, whose later commands wait for it. A device that has none
  /// gets one from any other. Writes do not spread: to change one copy, change them all alike.
  any_buffer on(const queue& user) const;
};

/// A replicated array whose element type the C++ compiler knows.
template <class T>
class replicated : public any_replicated {
public:
  explicit replicated(any_replicated untyped) : any_replicated(std::move(untyped)) {}

  buffer<T> on(const queue& user) const { return buffer<T>(any_replicated::on(user)); }
};

/// For `cluster::launch`: what differs from shard to shard.
enum class shard_fact : std::uint8_t { rows, first_row };
inline constexpr shard_fact shard_rows = shard_fact::rows;
inline constexpr shard_fact shard_first_row = shard_fact::first_row;

} // namespace gpubridge
