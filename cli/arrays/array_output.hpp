#pragma once

#include <optional>

#include <gpubridge/sharded.hpp>

#include "cli/output_files.hpp"
#include "messages/npy_header.hpp"

namespace gpubridge::cli {

/// A result whose elements come piece by piece. They go to a .npy file, or are kept to be shown.
class array_output {
public:
  /// With an empty path, there is no file.
  static result<array_output> open(output_files& files, const std::filesystem::path& path);

  /// Before the first piece, which may be empty.
  void set_shape(array_shape shape) { shape_ = std::move(shape); }
  result<void> add(dtype type, std::span<const std::byte> piece);
  /// All of it, with its shape.
  result<void> download(const any_sharded& array);

  dtype type() const { return type_; }
  const array_shape& shape() const { return shape_; }
  /// A single value is kept in any case.
  bool is_kept() const { return !file_ || shape_.empty(); }

  // These are for one that is kept.
  scalar at(std::uint64_t index) const;
  /// A line for each element, or with several axes for each row of the last.
  std::string text() const;
  /// Lists in lists, as the shape has them.
  std::string json() const;

private:
  explicit array_output(output_files& files) : files_(&files) {}

  void append_json(std::string& to, std::size_t axis, std::uint64_t& next) const;

  output_files* files_;
  std::optional<std::size_t> file_;
  dtype type_ = dtype::opaque;
  array_shape shape_;
  bytes kept_;
};

/// The bytes that it has in an array.
bytes stored(const scalar& number);

} // namespace gpubridge::cli
