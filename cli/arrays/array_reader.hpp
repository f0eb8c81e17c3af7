#pragma once

#include <filesystem>
#include <optional>
#include <variant>

#include <gpubridge/bytes.hpp>

#include "cli/arrays/fortran_reader.hpp"
#include "cli/arrays/input_file.hpp"
#include "messages/npy_header.hpp"

namespace gpubridge::cli {

/// The size in which arrays move between files and devices: a multiple of the 256 KiB that a
/// reducer takes without copying.
inline constexpr std::size_t piece_bytes = std::size_t{4} << 20U;

/// Streams a .npy, safetensors or raw file, in C order and this machine's byte order. Every error
/// starts with the file's name.
class array_reader {
public:
  /// Checks all that can be known before the data is read. `path` may be a pipe, or "-" for
  /// standard input. `type` is that of a raw file; any other must agree with it. A file is taken
  /// for safetensors by its name, or if a `tensor` is named.
  static result<array_reader> open(const std::filesystem::path& path,
                                   std::optional<dtype> type = {},
                                   const reorder_limits& limits = {},
                                   const std::string& tensor = {});

  /// The path, or "standard input".
  const std::string& name() const { return name_; }
  dtype type() const { return header_.type; }
  /// Raw data has none.
  bool has_shape() const { return has_shape_; }
  const array_shape& shape() const { return header_.shape; }
  /// Unknown for raw data from a pipe.
  std::optional<std::uint64_t> size_bytes() const { return size_bytes_; }
  /// What a .npy file holds beyond its array, as it does after a second `np.save` to it.
  std::uint64_t surplus_bytes() const { return surplus_bytes_; }

  /// The next `piece_bytes`, or fewer at the end; then an empty piece.
  result<shared_bytes> next();

private:
  array_reader(std::string name, input_file file)
      : name_(std::move(name)), data_(std::move(file)) {}

  result<void> start(const std::filesystem::path& path, std::optional<dtype> type,
                     const reorder_limits& limits);
  result<void> start_tensor(std::optional<dtype> type, const std::string& tensor);
  result<void> check_type(std::optional<dtype> type) const;
  result<void> start_raw(dtype type);
  result<void> start_npy(std::optional<dtype> type, const reorder_limits& limits);
  result<shared_bytes> read_piece();

  std::string name_;
  std::variant<input_file, fortran_reader> data_;
  npy_header header_;
  bool has_shape_ = true;
  std::optional<std::uint64_t> size_bytes_;
  std::uint64_t surplus_bytes_ = 0;
  std::uint64_t bytes_read_ = 0;
};

} // namespace gpubridge::cli
