#include "messages/argument_check.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace gpubridge::messages {

namespace {

bool is_integer(dtype type) {
  return type != dtype::opaque && !is_floating(part_of(type));
}

bool is_unsigned(dtype type) {
  return type >= dtype::u8 && type <= dtype::u64;
}

bool is_byte(dtype type) {
  return type == dtype::i8 || type == dtype::u8;
}

/// The numbers that a parameter or an argument comes down to.
dtype numbers_in(const auto& typed) {
  return part_of(typed.type != dtype::opaque ? typed.type : typed.scalar);
}

bool are_different_floats(dtype one, dtype other) {
  return is_floating(one) && is_floating(other) && one != other;
}

bool is_same_number(dtype one, dtype other) {
  return one == other || (is_integer(one) && is_integer(other) && size_of(one) == size_of(other));
}

/// Many hosts have no floats of 16 bits, and keep them in integers.
bool is_short_float_as_bits(dtype wanted, dtype given, linkage of_kernel) {
  if (size_of(wanted) != 2 || size_of(given) != 2) {
    return false;
  }
  return wanted == dtype::u16 ||
         (is_integer(given) && (wanted == dtype::bf16 || of_kernel == linkage::c));
}

/// Neither is opaque, and they are not different floats.
bool points_to(dtype wanted, dtype given, linkage of_kernel) {
  const bool is_raw = is_byte(given) || (size_of(wanted) == size_of(given) &&
                                         (is_unsigned(wanted) || is_unsigned(given)));
  return is_byte(wanted) || is_same_number(wanted, given) ||
         is_short_float_as_bits(wanted, given, of_kernel) ||
         (is_raw && (of_kernel == linkage::c || wanted == dtype::bf16));
}

bool accepts_table(const parameter& wanted, dtype target) {
  const auto numbers = numbers_in(wanted);
  if (!wanted.has_pointers) {
    return numbers == dtype::opaque || is_byte(numbers) || is_same_number(numbers, dtype::u64);
  }
  return numbers == dtype::opaque || target == dtype::opaque || is_integer(numbers) ||
         (!are_different_floats(numbers, target) && points_to(numbers, target, linkage::c));
}

/// Code that records only sizes cannot tell an address from any other 64 bits.
bool may_be_pointer(const parameter& wanted) {
  return wanted.kind == parameter_kind::pointer ||
         (wanted.kind == parameter_kind::unknown && wanted.size_bytes == pointer_bytes &&
          wanted.scalar == dtype::opaque);
}

std::string with_type(std::string_view what, dtype type, dtype scalar) {
  const auto known = type != dtype::opaque ? type : scalar;
  return known != dtype::opaque ? fmt::format("{} of {}", what, to_string(known))
                                : std::string(what);
}

std::string describe_table(dtype target) {
  return with_type("a table of buffers", target, dtype::opaque);
}

std::string describe_value(std::string_view what, std::uint64_t size_bytes, dtype scalar) {
  if (scalar != dtype::opaque && size_bytes % size_of(scalar) == 0) {
    return fmt::format("a vector of {} {}", size_bytes / size_of(scalar), to_string(scalar));
  }
  return fmt::format("{} of {} bytes", what, size_bytes);
}

} // namespace

bool mixes_floats(const parameter& wanted, const launch_argument& given) {
  return are_different_floats(numbers_in(wanted), numbers_in(given));
}

bool accepts_buffer(const parameter& wanted, const launch_argument& given, linkage of_kernel) {
  const auto read = numbers_in(wanted);
  const auto held = numbers_in(given);
  if (!may_be_pointer(wanted)) {
    return false;
  }
  if (given.form == argument_form::has_pointers) {
    return accepts_table(wanted, held);
  }
  if (wanted.has_pointers) {
    return !is_floating(held);
  }
  if (are_different_floats(read, held)) {
    return false;
  }
  if (read == dtype::opaque || given.type == dtype::opaque) {
    return true;
  }
  if (wanted.type == dtype::opaque) { // Vectors of integers are how kernels move any data.
    return is_integer(read) || is_unsigned(held) || points_to(read, held, linkage::c);
  }
  return points_to(read, held, of_kernel);
}

bool accepts_value(const parameter& wanted, const launch_argument& given,
                   std::span<const std::byte> value, linkage of_kernel) {
  const auto read = numbers_in(wanted);
  const auto held = numbers_in(given);
  if (value.size() != wanted.size_bytes ||
      (given.form == argument_form::null && !may_be_pointer(wanted))) {
    return false;
  }
  if (wanted.kind == parameter_kind::pointer) { // Only a null pointer can be given by value.
    return held == dtype::opaque && given.form != argument_form::has_pointers &&
           std::ranges::all_of(value, [](std::byte part) { return part == std::byte{}; });
  }
  if (are_different_floats(read, held)) {
    return false;
  }
  if (wanted.kind == parameter_kind::unknown) {
    // One number may hold the bits of a whole vector.
    return read == dtype::opaque || held == dtype::opaque || is_same_number(read, held) ||
           is_short_float_as_bits(read, held, linkage::c) || is_unsigned(given.type) ||
           (is_integer(given.type) && is_integer(read));
  }
  return given.type == dtype::opaque ||
         is_integer(held) == (wanted.kind == parameter_kind::integer) ||
         is_short_float_as_bits(read, held, of_kernel);
}

bool accepts_view(const parameter& element, const launch_argument& given) {
  if (element.kind == parameter_kind::pointer) {
    return !is_floating(numbers_in(given));
  }
  return accepts_buffer({pointer_bytes, parameter_kind::pointer, element.type, element.scalar},
                        given, linkage::cpp);
}

bool accepts_view_or_bits(const parameter& element, const launch_argument& given) {
  return accepts_view(element, given) || is_byte(given.type) ||
         (is_unsigned(given.type) && size_of(given.type) == size_of(numbers_in(element)));
}

bool accepts_address(const parameter& element, const launch_argument& target) {
  return element.kind == parameter_kind::pointer ? accepts_buffer(element, target, linkage::cpp)
                                                 : !is_floating(numbers_in(element));
}

std::string describe(const variable_info& variable) {
  const auto& element = variable.element;
  return fmt::format("the variable {} holds {}", variable.name,
                     element.kind == parameter_kind::pointer ? "the address of " + describe(element)
                     : is_integer(numbers_in(element))
                         ? fmt::format("integers of {} bytes", size_of(numbers_in(element)))
                         : std::string(to_string(numbers_in(element))));
}

bool changes_meaning(const parameter& wanted, dtype type, std::span<const std::byte> value) {
  return is_integer(wanted.type) && is_integer(type) &&
         is_signed_integer(wanted.type) != is_signed_integer(type) &&
         value.back() >= std::byte{0x80};
}

std::string describe(const parameter& wanted) {
  if (wanted.kind == parameter_kind::pointer) {
    return wanted.has_pointers ? describe_table(wanted.scalar)
                               : with_type("a buffer", wanted.type, wanted.scalar);
  }
  if (wanted.type != dtype::opaque) {
    return std::string(to_string(wanted.type));
  }
  const char* what = "a value";
  if (wanted.kind != parameter_kind::unknown) {
    what = wanted.kind == parameter_kind::integer ? "an integer" : "a float";
  }
  return describe_value(what, wanted.size_bytes, wanted.scalar);
}

std::string describe(const launch_argument& given) {
  const bool has_pointers = given.form == argument_form::has_pointers;
  if (given.range.buffer != 0) {
    return has_pointers ? describe_table(given.scalar)
                        : with_type("a buffer", given.type, given.scalar);
  }
  if (given.form == argument_form::null) {
    return "null";
  }
  if (given.type != dtype::opaque) {
    return std::string(to_string(given.type));
  }
  return describe_value(has_pointers ? "a struct" : "a value", given.range.size_bytes,
                        given.scalar);
}

error wrong_count(std::string_view kernel, std::span<const parameter> wanted, std::size_t given) {
  std::string list;
  for (const auto& each : wanted) {
    list += (list.empty() ? "" : ", ") + describe(each);
  }
  return {errc::argument_mismatch,
          fmt::format("{} takes {} argument{} ({}), but the launch has {}", kernel, wanted.size(),
                      wanted.size() == 1 ? "" : "s", list.empty() ? "none" : list, given)};
}

std::uint64_t pointer_use_bytes(const queue_step& step) {
  if (const auto* launch = std::get_if<launch_step>(&step)) {
    std::uint64_t size_bytes = launch->pointers.size() * sizeof(pointer_use);
    for (const auto& each : launch->tensors) {
      const tensor_layout& layout = each.layout;
      size_bytes +=
          sizeof each + sizeof(std::uint64_t) * (layout.sizes.size() + layout.box.size() +
                                                 layout.strides_bytes.size() + layout.steps.size());
    }
    return size_bytes;
  }
  const auto* assign = std::get_if<assign_step>(&step);
  return assign != nullptr ? assign->pointers.size() * sizeof(pointer_use) : 0;
}

} // namespace gpubridge::messages
