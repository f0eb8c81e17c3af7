#pragma once

#include <filesystem>
#include <string>

#include <gpubridge/error.hpp>

namespace gpubridge::net::ucx {

/// The network interface that has this numeric address.
result<std::string> interface_with(const std::string& host);

/// An interface and its own RDMA port, if it has one, as UCX's NET_DEVICES lists them:
/// "ib0,mlx5_0:1".
std::string devices_of(const std::string& interface,
                       const std::filesystem::path& interfaces = "/sys/class/net");

} // namespace gpubridge::net::ucx
