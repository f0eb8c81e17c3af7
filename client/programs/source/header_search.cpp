#include "client/programs/source/header_search.hpp"

#include <algorithm>
#include <filesystem>
#include <set>
#include <sstream>
#include <utility>

namespace gpubridge::client {

std::vector<std::string> take_search_folders(std::string& log) {
  constexpr std::string_view absent = "ignoring nonexistent directory \"";
  std::set<std::string> folders;
  std::istringstream lines(std::exchange(log, {}));
  bool is_in_list = false;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(absent)) {
      folders.insert(line.substr(absent.size(), line.size() - absent.size() - 1));
    } else if (line.ends_with(" search starts here:") || line == "End of search list.") {
      is_in_list = line.starts_with('#');
    } else if (is_in_list && line.starts_with(' ')) {
      folders.insert(line.substr(1));
    } else if (!line.starts_with("ignoring duplicate directory") &&
               !line.starts_with("  as it is a non-system directory")) {
      log += line + '\n';
    }
  }
  return {folders.begin(), folders.end()};
}

std::vector<std::string> take_opened_headers(std::string& log) {
  std::vector<std::string> headers;
  std::istringstream lines(std::exchange(log, {}));
  bool is_in_advice = false;
  for (std::string line; std::getline(lines, line);) {
    std::error_code absent;
    is_in_advice = line == "Multiple include guards may be useful for:" ||
                   (is_in_advice && std::filesystem::exists(line, absent));
    if (const auto depth = line.find_first_not_of('.');
        depth > 0 && depth != std::string::npos && line[depth] == ' ') {
      headers.push_back(line.substr(depth + 1));
    } else if (!is_in_advice) {
      log += line + '\n';
    }
  }
  return headers;
}

bool lies_within(const std::string& file, const std::vector<std::string>& folders) {
  const std::string path = std::filesystem::path(file).lexically_normal();
  return std::ranges::any_of(folders, [&](const std::filesystem::path& folder) {
    std::error_code absent;
    const std::string real = std::filesystem::canonical(folder, absent) / "";
    return path.starts_with((folder / "").lexically_normal().string()) ||
           (!absent && path.starts_with(real));
  });
}

std::vector<std::string> rivals_of(const std::vector<std::string>& files,
                                   const std::vector<std::string>& search_folders) {
  std::set<std::string> names;
  for (const auto& folder : search_folders) {
    // gcc gives a system header by its real path where that is shorter.
    std::error_code absent;
    for (const auto& spelt :
         {std::filesystem::path(folder), std::filesystem::canonical(folder, absent)}) {
      const std::string start = spelt / "";
      for (const auto& file : files) {
        if (!start.empty() && file.starts_with(start)) {
          names.insert(file.substr(start.size()));
        }
      }
    }
  }
  std::vector<std::string> rivals;
  for (const auto& folder : search_folders) {
    for (const auto& name : names) {
      rivals.emplace_back(folder).append("/").append(name);
    }
  }
  return rivals;
}

} // namespace gpubridge::client
