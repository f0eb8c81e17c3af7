#pragma once

#include <string>
#include <string_view>

#include <gpubridge/compiled_code.hpp>

namespace gpubridge::client {

/// What `save` writes.
result<std::string> saved_form(const compiled_code& code);

/// Whether `content` starts like a file that `save` wrote, in any release.
bool is_saved_code(std::string_view content);

/// The source that such a file holds. Errors call it `file_name`.
result<source> load_saved_code(std::string_view content, const std::string& file_name);

} // namespace gpubridge::client
