#pragma once

// The envelope of every file that gpubridge reads back, and of a UCX address: one line of text,
// then the payload.
//
//   gpubridge KIND VERSION SHA256-OF-PAYLOAD\n

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <gpubridge/error.hpp>

namespace gpubridge::os {

struct file_format {
  /// One lower-case word with static storage.
  std::string_view kind;
  std::uint32_t version = 0;
};

/// `payload` in its envelope.
std::string seal(file_format format, std::span<const std::byte> payload);

/// Whether `content` starts like a sealed file of this kind, in any version.
bool is_sealed(file_format format, std::string_view content);

/// The SHA-256 that `sealed` states, in hexadecimal.
std::string checksum_of(std::string_view sealed);

/// The payload within `content`. Fails with `unsupported` for another version, and otherwise with
/// `corrupt`; the message reads on from the file's name.
result<std::string_view> unseal(file_format format, std::string_view content);

} // namespace gpubridge::os
