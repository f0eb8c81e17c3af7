#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace gpubridge::gpu::compiler {

/// From now on, the C library's functions through which NVRTC finds and opens files act as if only
/// these files, and the files below these folders, existed. The paths must be absolute.
///
/// Landlock leaves `stat` alone, so that `__has_include` would still tell which files exist, and
/// not every kernel has it. This covers both, but unlike Landlock does not bind code that has
/// taken the process over. It works only in a program that exports those functions.
void guard_files(std::vector<std::filesystem::path> visible);

/// Gives the text to read in place of a file's own, if any.
using file_amender = std::function<std::optional<std::string>(const std::filesystem::path&)>;

/// From now on, `fopen` reads what `amender` gives for a visible path, which is then kept.
/// NVRTC's headers in memory cannot do this, as they replace a file only under one spelling.
void amend_files(file_amender amender);

} // namespace gpubridge::gpu::compiler
