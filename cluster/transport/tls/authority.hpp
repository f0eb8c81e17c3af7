#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

#include <gpubridge/error.hpp>

namespace gpubridge::net::tls {

struct certificate_order {
  /// The names and numeric addresses at which the nodes may serve; empty for any.
  std::vector<std::string> hosts{};
  /// Of the nodes' and the clients' certificates. The authority's is ten years, or this if longer.
  std::chrono::seconds lifetime = std::chrono::days(730);
};

/// Makes what `folder` lacks of an authority, a certificate for nodes and one for clients, and
/// gives the files that it wrote. It replaces no file, and only their owner can read the keys.
result<std::vector<std::filesystem::path>> issue_certificates(const std::filesystem::path& folder,
                                                              const certificate_order& order = {});

} // namespace gpubridge::net::tls
