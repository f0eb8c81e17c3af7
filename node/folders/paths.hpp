#pragma once

#include <filesystem>
#include <string>

#include <gpubridge/error.hpp>

namespace gpubridge::node {

/// Refuses text that starts or ends with a space or a quote, or holds a control character, as one
/// from a badly written file of settings does. The message completes "'TEXT' is not valid: ...".
result<void> check_for_stray_characters(const std::string& text);

/// The path that a setting means, which no shell may have seen: `~` is the home folder, and what
/// looks like a slip is refused in the same way.
result<std::filesystem::path> path_as_meant(const std::string& text);

/// This program's own folder under the user's XDG state folder, which it makes for the user alone.
result<std::filesystem::path> make_default_data_dir();

/// 128 random bits, in hexadecimal.
std::string random_name();

} // namespace gpubridge::node
