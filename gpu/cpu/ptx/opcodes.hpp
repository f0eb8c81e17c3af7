#pragma once

#include <optional>
#include <string_view>

#include "gpu/cpu/ptx/syntax.hpp"

namespace gpubridge::gpu::cpu::ptx {

struct decoded_opcode {
  /// Without operands.
  instruction blank;
  bool has_output = false;
  /// As written: a vector in braces is one.
  unsigned input_count = 0;
  /// Whether one more may be written.
  bool has_optional_input = false;
};

/// Empty unless the translator implements this opcode with all of these modifiers and types.
std::optional<decoded_opcode> decode(std::string_view spelling);

/// An instruction of the translator's own, whose spelling is known to be implemented.
instruction make(std::string_view spelling, std::vector<operand> outputs,
                 std::vector<operand> inputs);

/// Whether a list of words has this one.
bool holds_word(std::string_view list, std::string_view word, char separator = ' ');

/// The type of a name such as "u32".
std::optional<type> find_type(std::string_view name);

/// The state space of a name such as "shared".
std::optional<space> find_space(std::string_view name);

/// The operand for a name such as "%tid.x".
std::optional<operand> find_special(std::string_view name);

/// What a person would call the feature behind an opcode, special register or external function
/// that the translator does not implement.
std::string feature_name(std::string_view spelling);

} // namespace gpubridge::gpu::cpu::ptx
