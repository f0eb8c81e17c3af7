#pragma once

// Data that many grains read, such as a model's weights. docs/shared-data.md is its manual.

#include <cstdint>
#include <string>

#include <gpubridge/cluster.hpp>

namespace gpubridge {

/// One version of shared data, on one device. Commands may only read it.
template <class Buffer>
struct versioned {
  Buffer values;
  /// Later ones are greater.
  std::uint64_t version = 0;
};

/// The cluster's shared data of one name, as those see it who change it. A grain reads it by
/// `grain_context::shared`.
class shared_data {
public:
  shared_data(const cluster& client, const std::string& name);

  /// Makes a copy of `values`, as they are after the commands so far, the next version. It gives
  /// that version once it is saved.
  future<std::uint64_t> replace(const any_buffer& values) const;

  /// The latest, or 0 if there is no data.
  future<std::uint64_t> version() const;

  /// Frees it on all devices and in the store.
  future<void> remove() const;

private:
  any_grain holder_;
};

} // namespace gpubridge
