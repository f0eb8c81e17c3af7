#pragma once

// What nodes do for arrays that span them.

#include <cstdint>
#include <string>
#include <vector>

#include <gpubridge/dtype.hpp>

namespace gpubridge::messages {

/// Where in a file its array is.
struct file_format {
  enum class kind : std::uint8_t { npy, raw, safetensors };

  kind of = kind::npy;
  /// These two are for raw data.
  dtype type = dtype::opaque;
  std::uint64_t offset_bytes = 0;
  /// Empty for a file's only one.
  std::string tensor{};
};

/// Answered with `file_facts`.
struct describe_file {
  std::string path;
  file_format format{};
};

struct file_facts {
  dtype type = dtype::opaque;
  std::uint64_t rows = 0;
  std::uint64_t row_length = 1;
  /// Of its size and both its ends. Unlike a time, it is the same for a copy.
  std::string fingerprint{};
  std::vector<std::uint64_t> shape{};
};

} // namespace gpubridge::messages
