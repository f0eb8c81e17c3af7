#include "tests/cluster/ucx/inspection.hpp"

#include <array>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <set>

#include <arpa/inet.h>

#include "tests/support/processes.hpp"

namespace gpubridge::test {

namespace {

namespace fs = std::filesystem;

fs::path folder_of(pid_t process) {
  return fs::path("/proc") / std::to_string(process);
}

std::vector<std::string> lines_of(const fs::path& file) {
  std::vector<std::string> lines;
  std::ifstream text(file);
  for (std::string line; std::getline(text, line);) {
    lines.push_back(line);
  }
  return lines;
}

/// The kernel prints an address as 32-bit words in hexadecimal.
std::string host_from(const std::string& digits) {
  std::array<std::uint32_t, 4> parts{};
  for (std::size_t index = 0; index < digits.size() / 8; ++index) {
    parts.at(index) = static_cast<std::uint32_t>(std::stoul(digits.substr(index * 8, 8), {}, 16));
  }
  std::array<char, INET6_ADDRSTRLEN> text{};
  return ::inet_ntop(digits.size() == 8 ? AF_INET : AF_INET6, parts.data(), text.data(),
                     text.size());
}

} // namespace

bool has_loaded_ucx(pid_t process) {
  for (const auto& mapping : lines_of(folder_of(process) / "maps")) {
    if (mapping.find("/libucp.so") != std::string::npos) {
      return true;
    }
  }
  return false;
}

std::vector<pid_t> bulk_channels_of(pid_t process) {
  std::vector<pid_t> bulk_channels;
  for (const auto& task : fs::directory_iterator(folder_of(process) / "task")) {
    if (lines_of(task.path() / "comm") == words{"gpubridge.ucx"}) {
      bulk_channels.push_back(std::stoi(task.path().filename()));
    }
  }
  return bulk_channels;
}

std::string activity_of(pid_t thread) {
  return lines_of(folder_of(thread) / "schedstat").at(0);
}

std::vector<std::string> listening_hosts(pid_t process) {
  std::set<std::string> open;
  for (const auto& descriptor : fs::directory_iterator(folder_of(process) / "fd")) {
    std::error_code closed;
    open.insert(fs::read_symlink(descriptor, closed));
  }
  std::vector<std::string> hosts;
  for (const auto* table : {"net/tcp", "net/tcp6"}) {
    for (const auto& line : lines_of(folder_of(process) / table)) {
      auto columns = split(line);
      std::erase(columns, "");
      const auto& local = columns.at(1);
      if (columns.at(3) == "0A" && open.contains("socket:[" + columns.at(9) + "]")) {
        hosts.push_back(host_from(local.substr(0, local.find(':'))));
      }
    }
  }
  return hosts;
}

} // namespace gpubridge::test
