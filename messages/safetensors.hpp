#pragma once

// A safetensors file has the length of its header in 8 bytes, that header as JSON, and then the
// tensors' little-endian data in C order.

#include <functional>
#include <optional>

#include "messages/npy_header.hpp"

namespace gpubridge {

inline constexpr std::string_view safetensors_extension = ".safetensors";

struct tensor_place {
  npy_header header;
  /// Between the file's header and the tensor's data.
  std::uint64_t skipped_bytes = 0;
};

/// Reads a file's header through `next`, which gives so many bytes, or fewer at the end. An empty
/// `name` stands for the only tensor. The file must be as long as its header says.
result<tensor_place> find_tensor(const std::function<result<std::string>(std::size_t)>& next,
                                 const std::string& name, std::optional<std::uint64_t> file_bytes);

} // namespace gpubridge
