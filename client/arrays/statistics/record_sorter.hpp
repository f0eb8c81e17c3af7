#pragma once

#include "client/arrays/array_kernels.hpp"

namespace gpubridge::client {

/// The threads in a team of kernels/sorting.cu on that device.
std::uint32_t team_lanes(const queue& on);

/// The least and the greatest of some words.
struct word_range {
  std::uint64_t least = 0;
  std::uint64_t most = 0;
};

/// Orders records of 64-bit words on one device. Equal ones keep their order.
class record_sorter {
public:
  /// The most splitters.
  static constexpr std::uint32_t max_splitters = 2047;

  record_sorter(const cluster& owner, queue on, std::uint32_t words, std::uint32_t lanes);

  /// By one word. It may use the memory of `records`.
  any_buffer sorted(any_buffer records, std::uint32_t word, const word_range& range) const;

  /// By the number of splitters that are not above the first word. Gives the records, and a buffer
  /// with the end of each part.
  std::pair<any_buffer, any_buffer> split(const any_buffer& records,
                                          const std::vector<std::uint64_t>& splitters) const;

  /// The words at those places.
  any_buffer pick(const any_buffer& from, const std::vector<std::uint64_t>& places) const;

private:
  struct digit_rule {
    std::uint32_t word = 0;
    std::uint32_t shift = 0;
    std::uint32_t digits = 0;
    std::uint64_t least = 0;
    any_buffer splitters = nullptr;
  };

  /// Gives the sums of the counts.
  any_buffer pass(const any_buffer& from, const digit_rule& rule, const any_buffer& to) const;
  std::uint64_t count_in(const any_buffer& records) const;

  cluster owner_;
  queue on_;
  std::uint32_t words_;
  std::uint32_t lanes_;
  kernel_family kernels_;
};

} // namespace gpubridge::client
