#pragma once

#include <string>
#include <vector>

namespace gpubridge::client {

/// Cuts out of `log` what the preprocessor prints for `-v`, and gives the folders in which it looks
/// for headers, or would if they existed.
std::vector<std::string> take_search_folders(std::string& log);

/// Each path at which a new header could hide one of `files`.
std::vector<std::string> rivals_of(const std::vector<std::string>& files,
                                   const std::vector<std::string>& search_folders);

} // namespace gpubridge::client
