#pragma once

#include <gpubridge/statistics.hpp>

#include "client/arrays/array_kernels.hpp"
#include "client/arrays/array_state.hpp"

namespace gpubridge::client {

/// A formula without its arrays' data: how a kernel takes it and computes it.
class formula_code {
public:
  struct input {
    std::string name;
    detail::element element;
    /// Of a number.
    std::optional<bytes> value{};
  };

  /// `role` names its struct in device code, and its file in the compiler's errors. With no
  /// expression, it has one array.
  static result<formula_code> make(std::string role, std::string expression,
                                   std::vector<input> inputs);

  std::size_t array_count() const;
  /// The elements of the first array that fill 16 bytes, or 1 where none do.
  std::size_t per_load() const;
  /// That of its values, where that is known without the compiler.
  std::optional<dtype> known_type() const;
  /// The most bits that one of its real values can have in a kernel.
  std::uint32_t most_bits() const;
  bool may_be_complex() const;

  /// Defines the struct. Unless it `gives_structs`, its values must be numbers.
  std::string definition(bool gives_structs = false) const;
  /// A kernel's parameters for it, with a comma after each.
  std::string parameters() const;
  /// The struct, made of those.
  std::string instance() const;
  /// Appends the arguments for those. They borrow from this and from `arrays`.
  void add_arguments(std::vector<argument>& to, std::span<const any_buffer> arrays) const;

private:
  formula_code(std::string role, std::string expression, std::vector<input> inputs)
      : role_(std::move(role)), expression_(std::move(expression)), inputs_(std::move(inputs)) {}

  const detail::element& first_array() const;

  std::string role_;
  std::string expression_;
  std::vector<input> inputs_;
};

struct bound_formula {
  formula_code code;
  /// They have one shape.
  array_list arrays;
  detail::anchor keep;
};

result<bound_formula> bind(const formula& given, std::string role = "formula");

/// Fails unless both have one shape and one client. The message calls them by those names.
result<void> check_alike(const array_state& one, std::string_view one_name,
                         const array_state& other, std::string_view other_name);

} // namespace gpubridge::client
