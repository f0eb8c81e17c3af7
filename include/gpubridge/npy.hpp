#pragma once

// .npy files on this machine. `cluster::load` and `any_sharded::save` have the nodes do the same.
// These functions wait for the disk.

#include <filesystem>
#include <span>
#include <vector>

#include <gpubridge/sharded.hpp>

namespace gpubridge {

/// An array in C order and this machine's byte order.
struct host_array {
  /// A copy of the elements. It fails with `errc::argument_mismatch` unless they are `T`s.
  template <device_value T>
  result<std::vector<T>> values() const {
    return check_type(dtype_of<T>).map([this] { return detail::values_in<T>(data.span()); });
  }

  result<void> check_type(dtype wanted) const;

  dtype type = dtype::opaque;
  std::vector<std::uint64_t> shape{};
  shared_bytes data{};
};

/// Takes any byte order, and Fortran order too.
result<host_array> read_npy(const std::filesystem::path& path);

/// The file appears whole or not at all.
result<void> write_npy(const std::filesystem::path& path, const host_array& array);

/// The same. Without a shape, there is one axis.
template <device_value T>
result<void> write_npy(const std::filesystem::path& path, const std::vector<T>& values,
                       std::vector<std::uint64_t> shape = {}) {
  if (shape.empty()) {
    shape.push_back(values.size());
  }
  return write_npy(path,
                   {dtype_of<T>, std::move(shape), {nullptr, std::as_bytes(std::span(values))}});
}

} // namespace gpubridge
