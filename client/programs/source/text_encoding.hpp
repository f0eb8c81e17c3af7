#pragma once

#include <string>
#include <string_view>

#include <gpubridge/error.hpp>

namespace gpubridge::client {

/// A text file's content without its byte order mark, with the same lines, each ended by LF. What
/// that mark declares to be UTF-16 or UTF-32 becomes UTF-8, and all other bytes stay as they are.
/// Errors call the file `file_name`.
result<std::string> decode_text(std::string_view content, const std::string& file_name);

} // namespace gpubridge::client
