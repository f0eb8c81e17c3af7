#pragma once

// Python's values as a device takes them. A Python number has no size, so it takes the type that is
// asked for, and is refused if it would not be the same number there. Floats are rounded.

#include <optional>
#include <string>
#include <vector>

#include "python/binding/interpreter.hpp"

namespace gpubridge::python {

/// As `to_string` names them.
dtype dtype_named(const std::string& name);

/// Likewise, for the operations of collectives and swarms.
reduce_op operation_named(const std::string& name);

/// An int, a float, a complex or a bool.
nb::object number_of(const scalar& number);

/// A number or a struct that has a type of its own.
struct typed_value {
  dtype type = dtype::opaque;
  bytes bits;
  std::vector<pointer_member> pointers{};
  /// In a command list, where each replay's scalars have the real value.
  std::optional<std::uint32_t> slot{};
};

/// A kernel with what its compiled code says of its parameters.
struct signature {
  any_kernel code;
  std::vector<parameter> parameters;
};

/// What `given`, a number, a tuple of them or a `typed_value`, comes to for a parameter.
typed_value value_for(const signature& kernel, std::size_t index, nb::handle given);

void check_count(const signature& kernel, std::size_t given);

/// Borrows from `given`, which is a buffer, None or a `typed_value`.
argument argument_of(nb::handle given);

/// It borrows from the list.
class argument_list {
public:
  /// For a function whose parameters are not known here.
  explicit argument_list(const nb::list& given);
  argument_list(const signature& kernel, const nb::list& given);

  std::span<const argument> all() const { return all_; }

private:
  std::vector<typed_value> converted_;
  std::vector<argument> all_;
};

} // namespace gpubridge::python
