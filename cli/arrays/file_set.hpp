#pragma once

#include <functional>
#include <vector>

#include "cli/arrays/array_reader.hpp"

namespace gpubridge::cli {

/// Arrays of one shape, which are read side by side. Raw data need only have as many elements.
class file_set {
public:
  /// Takes as many elements of each file, and whether they are the last.
  using chunk_sink = std::function<result<void>(const std::vector<shared_bytes>&, bool is_last)>;

  static result<file_set> of(std::vector<array_reader> files);

  std::vector<array_reader>& files() { return files_; }
  /// Unknown if all are raw data from pipes.
  const std::optional<array_shape>& shape() const { return shape_; }
  std::uint64_t elements_read() const { return elements_read_; }

  /// Gives `take` at least one chunk. It asks `chunk_elements` before each.
  result<void> read(const std::function<std::uint64_t()>& chunk_elements, const chunk_sink& take);

private:
  explicit file_set(std::vector<array_reader> files)
      : files_(std::move(files)), unread_(files_.size()) {}

  /// Fewer bytes at the end.
  result<shared_bytes> next(std::size_t file, std::uint64_t size_bytes);
  result<void> refill(std::size_t file);

  std::vector<array_reader> files_;
  std::optional<array_shape> shape_;
  /// What is left of each file's latest piece. After `refill`, it is empty only at the end.
  std::vector<shared_bytes> unread_;
  std::uint64_t elements_read_ = 0;
};

} // namespace gpubridge::cli
