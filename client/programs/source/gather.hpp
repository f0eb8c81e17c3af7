#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <gpubridge/source.hpp>

#include "client/programs/source/outline.hpp"

namespace gpubridge::client {

/// A kernel file with its headers. Nodes set their own limit, which is usually lower.
inline constexpr std::uint64_t max_source_bytes = std::uint64_t{256} << 20U;

struct gathered_source {
  source code;
  /// The first certain sign of host code in the main file, or else a doubtful one in any file.
  std::optional<host_code> host;
};

/// Adds to `code`, which was read from `file`, the headers that it may include. One that is not
/// found is left to the compiler, which may supply it or never need it.
result<gathered_source> gather_headers(source code, const std::filesystem::path& file,
                                       const std::vector<std::filesystem::path>& include_dirs);

} // namespace gpubridge::client
