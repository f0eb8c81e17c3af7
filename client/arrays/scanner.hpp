#pragma once

#include "client/arrays/array_kernels.hpp"

namespace gpubridge::client {

/// The steps of a prefix sum on one device.
class scanner {
public:
  scanner(const cluster& owner, dtype element);

  /// The sum of all, in a buffer.
  any_buffer total(const queue& on, const any_buffer& data, std::uint64_t count) const;
  /// `start` holds what comes before the first element, or is null. `into` may be `data`.
  void scan(const queue& on, const any_buffer& data, std::uint64_t count, const any_buffer& start,
            const any_buffer& into) const {
    scan_of("elements", on, data, count, start, into);
  }

  const dtype sum_type;
  const kernel_family kernels;

private:
  any_buffer sum_spans(const std::string& of, const queue& on, const any_buffer& data,
                       std::uint64_t count) const;
  void scan_of(const std::string& of, const queue& on, const any_buffer& data, std::uint64_t count,
               const any_buffer& start, const any_buffer& into) const;
};

/// Turns 64-bit counts into the sums up to and including each, and gives the last of those.
any_buffer sum_counts(const cluster& owner, const queue& on, const any_buffer& counts);

} // namespace gpubridge::client
