#pragma once

#include <string>
#include <vector>

namespace gpubridge::client {

/// Cuts out of `log` what the preprocessor prints for `-v`, and gives the folders in which it looks
/// for headers, or would if they existed.
std::vector<std::string> take_search_folders(std::string& log);

/// Cuts out of `log` what the preprocessor prints for `-H`, and gives the headers that it opened.
std::vector<std::string> take_opened_headers(std::string& log);

/// Whether a file lies in or below one of `folders`.
bool lies_within(const std::string& file, const std::vector<std::string>& folders);

/// Each path at which a new header could hide one of `files`.
std::vector<std::string> rivals_of(const std::vector<std::string>& files,
                                   const std::vector<std::string>& search_folders);

} // namespace gpubridge::client
