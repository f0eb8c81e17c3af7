#pragma once

// Which arguments a parameter takes. No float is ever taken for another. Beyond that, the rules let
// through what C++ programs do on purpose: bytes view anything, and integers carry raw bits.

#include <span>
#include <string>

#include <gpubridge/metadata.hpp>

#include "messages/commands.hpp"

namespace gpubridge::messages {

inline constexpr std::uint32_t pointer_bytes = 8;

/// A kernel with a C name is often called from code that has only bytes and unsigned integers.
enum class linkage : std::uint8_t { cpp, c };

bool mixes_floats(const parameter& wanted, const launch_argument& given);

bool accepts_buffer(const parameter& wanted, const launch_argument& given, linkage of_kernel);

/// `value` is not empty.
bool accepts_value(const parameter& wanted, const launch_argument& given,
                   std::span<const std::byte> value, linkage of_kernel);

/// Whether memory with elements like `element` may be read and written as `given`.
bool accepts_view(const parameter& element, const launch_argument& given);

/// The same, where bytes and unsigned integers of the numbers' size also stand for their bits.
bool accepts_view_or_bits(const parameter& element, const launch_argument& given);

/// Whether such an element may hold the address of the buffer `target`.
bool accepts_address(const parameter& element, const launch_argument& target);

/// As in "the variable w holds f32".
std::string describe(const variable_info& variable);

/// An integer of the other signedness will do as long as it means the same number.
bool changes_meaning(const parameter& wanted, dtype type, std::span<const std::byte> value);

/// As in "a buffer of f32".
std::string describe(const parameter& wanted);
std::string describe(const launch_argument& given);

error wrong_count(std::string_view kernel, std::span<const parameter> wanted, std::size_t given);

/// What the pointers among a step's values take in memory, on top of those values.
std::uint64_t pointer_use_bytes(const queue_step& step);

} // namespace gpubridge::messages
