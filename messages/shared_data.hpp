#pragma once

// Shared data is a grain of a built-in type, whose key is the data's name. It saves the latest
// version. Each device whose grains read the data has a copy, and asks once a second for another.

#include <cstdint>
#include <optional>

#include <gpubridge/shared_buffer.hpp>

namespace gpubridge::messages::shared_data {

inline constexpr const char* type = "gpubridge.shared";

// Its methods.

/// Takes a buffer, and gives the version.
inline constexpr const char* replace = "replace";
inline constexpr const char* remove = "remove";
inline constexpr const char* version = "version";
/// Takes the `edition::tag` that the caller has, and gives the bytes of an `edition`.
inline constexpr const char* fetch = "fetch";

struct edition {
  /// 0 while there is no data.
  std::uint64_t version = 0;
  /// Random, and 0 likewise.
  std::uint64_t tag = 0;
  /// Unless the caller has it.
  std::optional<shared_buffer> data{};
};

} // namespace gpubridge::messages::shared_data
