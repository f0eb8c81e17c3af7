#pragma once

// What nodes do for arrays that span them.

#include <cstdint>
#include <string>

#include <gpubridge/dtype.hpp>

namespace gpubridge::messages {

/// Answered with `file_facts`.
struct describe_file {
  std::string path;
};

struct file_facts {
  dtype type = dtype::opaque;
  std::uint64_t rows = 0;
  std::uint64_t row_length = 1;
  /// Of its size and both its ends. Unlike a time, it is the same for a copy.
  std::string fingerprint{};
};

} // namespace gpubridge::messages
