#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/launch.hpp>

#include "messages/npy_header.hpp"

/// The syntax of what `gpubridge run` hands to a kernel. A failure's message says what was
/// expected, and leaves quoting the text to the caller.
namespace gpubridge::cli {

struct kernel_argument {
  enum class form : std::uint8_t {
    number,
    buffer, ///< It is read from a file, written to one, or both.
    null,
    structure, ///< Also a vector.
    table,
  };

  form is = form::buffer;
  /// Of a number, of `out:`, or of all the numbers of a struct; for `in:` the file tells.
  dtype type = dtype::opaque;
  /// Of a number or a struct.
  bytes value{};
  std::filesystem::path input{};
  std::filesystem::path output{};
  /// Of `out:`.
  array_shape shape{};
  /// Of `as:`.
  std::optional<dtype> read_as{};
  /// A table's entries, or the buffers and tables at any depth of a struct.
  std::vector<kernel_argument> members{};
  /// Where its address goes, as a member of a struct.
  std::size_t offset_bytes = 0;
  std::size_t alignment = sizeof(std::uint64_t);
};

struct variable_value {
  std::string name;
  kernel_argument value;
};

/// TYPE:VALUE, TYPExN:VALUES, in:FILE, out:FILE:TYPE:SHAPE, inout:FILE:FILE, as:TYPE:BUFFER, null,
/// {MEMBERS} or [ENTRIES]. Where the files of `inout:` have colons in their names, the input is the
/// one that exists.
result<kernel_argument> parse_kernel_argument(std::string_view text);

/// NAME=ARGUMENT.
result<variable_value> parse_variable_value(std::string_view text);

/// X[,Y[,Z]], each at least 1.
result<extent> parse_extent(std::string_view text);

/// Like `parse_dtype`, but a failure lists the types.
result<dtype> parse_type_name(std::string_view text);

} // namespace gpubridge::cli
